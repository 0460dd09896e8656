"""A YAML parser that builds nodes: YAML 1.2 scalars, unique keys, and limits on depth and alias expansion."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.study import limits
from orchestrator.study.nodes import Node
from orchestrator.study.shipped import list_shipped_studies

CORE_TAG_PREFIX = "tag:yaml.org,2002:"
CORE_SCALAR_RESOLVERS: list[tuple[str, re.Pattern[str], Callable[[str], Any]]] = [
    ("null", re.compile(r"~|null|Null|NULL|"), lambda _: None),
    ("bool", re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    ("int", re.compile(r"[-+]?[0-9]{1,400}"), int),
    ("int", re.compile(r"0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400}"), lambda text: int(text, 0)),
    ("float", re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    ("float", re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"), lambda text: float(text.replace(".", ""))),
]


def read_file(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        sibling_paths = [*path.parent.glob("*.yaml"), *path.parent.glob("*.yml")]
        hint = nearest_hint(path, [*sorted(sibling_paths), *list_shipped_studies()])
        raise InputError(f"{path}: no such file. {hint}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(content) > limits.MAX_FILE_BYTES:
        raise InputError(f"{path}: the study file exceeds the limit of {limits.MAX_FILE_BYTES:,} bytes.")
    return parse_yaml(content, lambda line_number: f"{path}:{line_number}")


def parse_yaml(content: bytes | str, format_location: Callable[[int], str]) -> Node:
    """Parse `content`. `format_location` converts a 1-based line number to a source location."""
    try:
        text = content if isinstance(content, str) else content.decode(json.detect_encoding(content))
        # libyaml is 30 times faster. PyYAML's own parser also accepts {key:}, and has more precise errors.
        with suppress(yaml.YAMLError, UnicodeError):
            return _NodeBuilder(text, yaml.parse(text, yaml.CSafeLoader), format_location).build_document()
        return _NodeBuilder(text, _iter_python_events(text), format_location).build_document()
    except yaml.MarkedYAMLError as error:
        raise _convert_syntax_error(error, text, format_location) from None
    except (yaml.reader.ReaderError, UnicodeDecodeError) as error:
        prefix = (
            error.object[: error.start + 1]
            if isinstance(error, UnicodeDecodeError)
            else text[: error.position + 1]
        )
        location = format_location(len(prefix.splitlines()))
        raise InputError(
            f"{location}: invalid UTF-8 text ({error.reason}). Save the file as UTF-8."
        ) from None


def _iter_python_events(text: str) -> Iterator[Any]:
    loader: Any = yaml.SafeLoader(text)
    try:
        while loader.check_event():
            if isinstance(event := loader.get_event(), yaml.ScalarEvent):
                # JSON escapes an astral character as a surrogate pair. A lone surrogate is not text.
                event.value = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
            yield event
    except (ValueError, OverflowError) as error:
        problem = f"invalid escape sequence ({error})"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=loader.get_mark()) from None


def _convert_syntax_error(
    error: yaml.MarkedYAMLError, text: str, format_location: Callable[[int], str]
) -> InputError:
    line_number = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"invalid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line_number:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    hint = " Indent with spaces, not tabs." if "'\\t'" in message else ""
    lines = text.split("\n")[:line_number]
    if nbsp_line_number := next(
        (number for number, line in enumerate(lines, start=1) if "\xa0" in line), None
    ):
        hint = (
            f" Line {nbsp_line_number} contains a no-break space (U+00A0), which is common in text copied "
            "from a web page. Replace it with an ASCII space."
        )
    if lines[-1].lstrip().startswith("```"):
        hint = " Remove the Markdown code fences (```) around the study."
    return InputError(f"{format_location(line_number)}: {message}.{hint}")


class _NodeBuilder:
    """Build nodes from the parser's event stream, so that parsing stops as soon as a limit is exceeded."""

    def __init__(self, text: str, events: Iterator[Any], format_location: Callable[[int], str]) -> None:
        self.text = text
        self.events = events
        self.format_location = format_location
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # (node, value count, subtree height)
        self.value_count = 0
        self.max_depth = 0
        self.end_mark: Any = None  # of the last list or mapping that ended

    def build_document(self) -> Node:
        root = Node(None, self.format_location(1))
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self.build_node(next(self.events), depth=0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self.build_error(
                        event, "a second YAML document starts here; expected a single study per file."
                    )
        return root

    def get_location(self, event: Any) -> str:
        return self.format_location(event.start_mark.line + 1)

    def build_error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.get_location(event)}: {message}")

    def count_values(self, event: Any, value_count: int, depth: int) -> None:
        """Add `value_count` values that reach `depth` to the totals, and enforce the limits."""
        self.value_count += value_count
        self.max_depth = max(self.max_depth, depth)
        if self.value_count > limits.MAX_VALUES:
            raise self.build_error(
                event, f"the study exceeds the limit of {limits.MAX_VALUES:,} values after alias expansion."
            )
        if depth > limits.MAX_DEPTH:
            raise self.build_error(event, f"nesting depth exceeds the limit of {limits.MAX_DEPTH} levels.")

    def build_node(self, event: Any, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self.resolve_alias(event, depth)
        previous_value_count, previous_max_depth, self.max_depth = self.value_count, self.max_depth, depth
        self.count_values(event, 1, depth)
        location, start_index = self.get_location(event), event.start_mark.index
        if isinstance(event, yaml.ScalarEvent):
            is_literal = bool(event.tag or event.style)
            node = Node(self.parse_scalar(event), location, event.value, is_literal=is_literal)
        elif event.tag not in (None, f"{CORE_TAG_PREFIX}map", f"{CORE_TAG_PREFIX}seq"):
            raise self.build_error(event, f"unsupported tag {event.tag}; expected a plain mapping or list.")
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self.build_node(child, depth + 1) for child in self.iter_child_events()]
            source_text = self.text[start_index : self.end_mark.index] if event.flow_style else None
            node = Node(items, location, source_text)
        else:
            node = Node(self.build_mapping(depth), location, is_literal=bool(event.tag))
        if event.anchor:
            value_count = self.value_count - previous_value_count
            self.anchors[event.anchor] = (node, value_count, self.max_depth - depth)
        self.max_depth = max(self.max_depth, previous_max_depth)
        return node

    def resolve_alias(self, event: Any, depth: int) -> Node:
        if event.anchor not in self.anchors:
            hint = nearest_hint(event.anchor, self.anchors)
            raise self.build_error(
                event,
                f"undefined alias *{event.anchor}: the anchored value must end before its alias. {hint}",
            )
        node, value_count, height = self.anchors[event.anchor]
        self.count_values(event, value_count, depth + height)
        return node

    def iter_child_events(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event
        self.end_mark = event.end_mark

    def parse_scalar(self, event: Any) -> Any:
        if "\0" in event.value:
            raise self.build_error(event, "a string cannot contain a null character.")
        if event.tag in ("!", f"{CORE_TAG_PREFIX}str") or (event.tag is None and event.style):
            return event.value
        for tag, pattern, convert_text in CORE_SCALAR_RESOLVERS:
            if event.tag in (None, CORE_TAG_PREFIX + tag) and pattern.fullmatch(event.value):
                return convert_text(event.value)
        if event.tag:
            raise self.build_error(
                event,
                f"cannot parse '{event.value}' as {event.tag}; expected a string, number, boolean or null.",
            )
        return event.value

    def build_mapping(self, depth: int) -> dict[str, Node]:
        explicit_entries: dict[str, Node] = {}
        inherited_entries: dict[str, Node] = {}
        for event in self.iter_child_events():
            key_node = self.build_node(event, depth + 1)
            value_node = self.build_node(value_event := next(self.events), depth + 1)
            key = key_node.source_text
            if key is None or isinstance(key_node.value, list):
                raise self.build_error(event, "expected a scalar key, got a list or a mapping.")
            self.count_values(event, key.count("."), depth)  # each segment of a dotted key is a mapping
            if key in explicit_entries:
                raise self.build_error(
                    event, f"duplicate key '{key}' (first defined at {explicit_entries[key].location})."
                )
            if key == "<<":
                for source in value_node.value if isinstance(value_node.value, list) else [value_node]:
                    if not source.is_mapping:
                        raise self.build_error(
                            event, "the merge key '<<' requires a mapping or a list of mappings."
                        )
                    inherited_entries = source.entries | inherited_entries
            else:
                typed_key = None if isinstance(key_node.value, str) else key_node.value
                explicit_entries[key] = Node(
                    value_node.value,
                    self.get_location(event),
                    value_node.source_text,
                    typed_key,
                    value_node.is_literal,
                    has_colon=":" in self.text[event.end_mark.index : value_event.start_mark.index],
                )
        return inherited_entries | explicit_entries
