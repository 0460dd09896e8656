"""Rejects values in the syntax of Python or of another tool, which YAML reads as a different value."""

import re
from collections.abc import Iterator
from typing import Literal

from orchestrator.base.config_values import lookup_key
from orchestrator.base.errors import InputError
from orchestrator.study.foreign_keys import (
    CHOICE_FIELDS,
    RANGE_HINT,
    describe_foreign_entry,
    is_space_entry,
)
from orchestrator.study.merge import strip_layer_prefix
from orchestrator.study.nodes import KeyPath, Node

Role = Literal["config", "choice", "condition"]
MAX_CHECKED_LENGTH = 200  # a longer scalar or list is not matched against the patterns
NUMBER = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
RANGE_FUNCTION = (
    r"a?range|(lin|log|geom)space|choices?|interval|grid_search|real|integer|categorical|suggest_\w+"
    r"|q?(log_?)?(uniform|randint)|q?randn"
)
PYTHON_FUNCTION = r"list|tuple|dict|set|float|int|sort|shuffle|glob|tag|(tune|hp|np|numpy|math|stats)\.[\w.]+"
SEPARATOR_HINT = "Write a number without separators, as in 1000 or 0.5, and a list in brackets, as in [1, 2]."
LIST_HINT = "Write a list in brackets: [64, 32] is one list, and [[64, 32], [128, 64]] is a choice of two."
STRING_HINTS = {
    r"None": "Write null for Python's None.",
    r"\(([^()]*|[^()]*,.*)\)|\(([^()]*|\(.*)": LIST_HINT,
    rf"(?i:(\w+\.)*({RANGE_FUNCTION}))\(.*|.* for \w+ in (\(|[\w.]+\().*": RANGE_HINT,
    rf"{NUMBER} ?\.\.[.=]? ?{NUMBER}(\.\.{NUMBER})?": RANGE_HINT,
    rf"({PYTHON_FUNCTION})\(.*|(np|numpy|math)\.(inf|nan|pi|e)": "Python is not evaluated. Write the value.",
    r"[-+]?\d{1,3}(,\d{3})*,0\d\d(\.\d+)?": SEPARATOR_HINT,
    r"[\u201c\u2018].*[\u201d\u2019]": "Use straight quotation marks.",
}
# A script receives these as they would be typed on its command line, and parses them itself.
NON_ARGUMENT_STRING_HINTS = {
    rf"{NUMBER}(, ?{NUMBER})+|[-+]?\d{{1,3}}([_\s]\d{{3}})+(\.\d+)?": SEPARATOR_HINT,
    rf"{NUMBER}( ?(\*\*?|\^) ?{NUMBER})+|{NUMBER} ?/ ?(?!0\d){NUMBER}": (
        "Arithmetic is not evaluated. Write the result, as in 1024 or 1e-3."
    ),
    r"(?i:[-+]?(inf|infinity|nan))": "Write the number as .inf, -.inf or .nan.",
    r"−[\d.][\d.eE−-]*|[\d.]+[eE]−\d+": "Write the minus sign as the ASCII character -.",
}
FALSE_WORDS = ("no", "off")  # as strings, they are true in a condition
BOOLEAN_WORDS = (*FALSE_WORDS, "yes", "on", "true", "false")
# Strings that are plausible values, unless they are a key's only choice.
INFORMAL_RANGE = re.compile(rf"{NUMBER}(( ?[-–:~,] ?| to | ){NUMBER})+")
# [1,000], [0,001] or [1,500, 2,500]
SPLIT_NUMBERS = re.compile(
    r".*(?<![\w.])([1-9]\d{0,2},0\d\d|0,0\d+)\b.*|\[ ?\d{1,3}(,\d{3})+(, \d{1,3}(,\d{3})+)+ ?\]"
)
SCALE_NAME = re.compile(r"log|(log[-_]?)?uniform")
HYDRA_SWEEP = re.compile(r"[\w.+/-]+(,[\w.+/-]+)+")


def validate_syntax(root: Node, *, receives_arguments: bool) -> None:
    """Check each `config`, `space` and `vary` of a study or an overlay, before dotted keys are expanded."""
    checker = _ValueChecker(receives_arguments)
    for path, section in _iter_value_sections(root, ()):
        if path[-1] == "config":
            checker.check_value(section, path, "config")
            continue
        for key, entry in section.entries.items():
            checker.check_entry(entry, (*path, key))


def validate_searched_keys(study: Node) -> None:
    """Reject a key such as `dropout.values`, unless the top-level `config` shows that the task has it."""
    config = Node(study.get_section("config"), study.location).to_python()
    for path, section in _iter_value_sections(study, ()):
        for key, entry in section.entries.items() if path[-1] != "config" else ():
            parent_key, _, name = key.rpartition(".")
            if parent_key and name in CHOICE_FIELDS and entry.value and not lookup_key(config, key):
                raise entry.build_error(
                    (*path, key),
                    f"would set the nested key '{name}', and not '{parent_key}' itself. Write "
                    f"{parent_key}: [...]. If the task does read '{key}', give it a default in the top-level "
                    "'config'.",
                )


def _iter_value_sections(node: Node, path: KeyPath) -> Iterator[tuple[KeyPath, Node]]:
    if strip_layer_prefix(path)[0] in [("config",), ("space",), ("vary",)]:
        yield path, node
    else:
        for key, child in node.entries.items():
            yield from _iter_value_sections(child, (*path, key))


class _ValueChecker:
    def __init__(self, receives_arguments: bool) -> None:
        self._receives_arguments = receives_arguments
        hints = STRING_HINTS | ({} if receives_arguments else NON_ARGUMENT_STRING_HINTS)
        self._hints = {re.compile(pattern): hint for pattern, hint in hints.items()}

    def check_entry(self, node: Node, path: KeyPath) -> None:
        """Check an entry of `space` or `vary`."""
        if message := describe_foreign_entry(path[-1], node.to_python()):
            raise node.build_error(path, message)
        for name, field in node.entries.items():
            if name not in ("choices", "when") and not field.is_mapping:
                self.check_value(field, (*path, name), "choice")
        _reject_bare_keys(node, path)
        for key, condition in node.get_section("when").items():
            self.check_value(condition, (*path, "when", key), "condition")
        choices_node = node.entries.get("choices", node)
        if choices_node.is_mapping:
            return
        self.check_value(choices_node, path, "choice")
        choices = choices_node.value if isinstance(choices_node.value, list) else [choices_node]
        for index, choice in enumerate(choices):
            text = _get_plain_string(choice)
            is_scale = (index, len(choices)) == (2, 3) and isinstance(choices[0].value, int | float)
            if (
                text in ("...", "…")
                or (len(choices) == 1 and INFORMAL_RANGE.fullmatch(text))
                or (is_scale and SCALE_NAME.fullmatch(text))
            ):
                raise _build_string_error(choice, path, RANGE_HINT)
        # [low: 1, high: 5] is a list of two mappings.
        if all(len(choice.entries) == 1 and not choice.is_literal for choice in choices):
            fields = {key: child.value for choice in choices for key, child in choice.entries.items()}
            if len(fields) == len(choices) > 1 and is_space_entry("", fields):
                raise node.build_error(path, f"is a list of mappings, each with one key. {RANGE_HINT}")

    def check_value(self, node: Node, path: KeyPath, role: Role) -> None:
        if node.is_mapping:
            self._check_mapping(node, path, role)
        elif isinstance(node.value, list):
            self._check_list(node, path, role)
        else:
            self._check_string(node, path, may_be_boolean=True)

    def _check_mapping(self, node: Node, path: KeyPath, role: Role) -> None:
        for key, child in node.entries.items():
            self.check_value(child, (*path, key), role)
        _reject_bare_keys(node, path)
        is_section = strip_layer_prefix(path)[0] == ("config",)
        if node.is_literal or is_section or role == "condition":
            return
        # In a config, `min` and `max` alone are an ordinary value, such as the bounds of a normalization.
        is_bounds = role == "config" and node.entries.keys() <= {"min", "max", "type"}
        if not is_bounds and is_space_entry(
            path[-1], {key: child.value for key, child in node.entries.items()}
        ):
            hint = (
                "To search the key, move it to 'space'."
                if role == "config"
                else "Give each searched key its own entry of 'space', with 'when' if it depends on a "
                "choice, as in opt.name: [sgd, adam] and opt.lr: {low: 0.01, high: 1.0, when: {opt.name: "
                "sgd}}. For a different range under each choice, give each one an arm with a 'space'."
            )
            raise node.build_error(
                path,
                f"this mapping is not searched here, and the task would receive it as it is. {hint} If the "
                "task expects the mapping, write !!map before it, or write its keys as dotted paths.",
            )

    def _check_list(self, node: Node, path: KeyPath, role: Role) -> None:
        source_text = node.source_text or ""
        if SPLIT_NUMBERS.fullmatch(source_text[:MAX_CHECKED_LENGTH]) and not any(
            isinstance(item.value, str | list | dict) for item in node.value
        ):
            raise node.build_error(
                path,
                "each comma separates two items. Write a number without separators, as in 1000 or 0.001, "
                "or put a space after every comma.",
            )
        # In [no, fp16, bf16], `no` is one name among others.
        may_be_boolean = role != "condition" and all(
            isinstance(item.value, str | bool) and str(item.value).lower() in BOOLEAN_WORDS
            for item in node.value
        )
        for item in node.value:
            text = _get_plain_string(item)
            if isinstance(item.value, str):
                self._check_string(item, path, may_be_boolean=may_be_boolean)
            else:
                self.check_value(item, path, role)
            if source_text and text.count("(") > text.count(")"):
                raise _build_string_error(item, path, "A comma ends an item, even in parentheses.")

    def _check_string(self, node: Node, path: KeyPath, *, may_be_boolean: bool) -> None:
        if not (text := _get_plain_string(node)):
            return
        if node.location.startswith("--set ") and HYDRA_SWEEP.fullmatch(text):
            hint = f"{SEPARATOR_HINT} To try each value, set vary.KEY or space.KEY to the list."
            raise _build_string_error(node, path, hint)
        for pattern, hint in self._hints.items():
            if pattern.fullmatch(text):
                raise _build_string_error(node, path, hint)
        if may_be_boolean and not self._receives_arguments and text.lower() in FALSE_WORDS:
            raise _build_string_error(node, path, "Write true or false for a boolean.")


def _reject_bare_keys(node: Node, path: KeyPath) -> None:
    for key, child in node.entries.items():
        # `normalize_node` has a more precise message for `lr:0.1` in a config.
        if not child.has_colon and not ("config" in path and (":" in key or "=" in key)):
            message = f"'{key}' is a key with no value. Write 'key: value'. {SEPARATOR_HINT} Quote a string."
            raise child.build_error(path, message)


def _get_plain_string(node: Node) -> str:
    """Return the value of an unquoted string, or "" for any other node."""
    is_plain = isinstance(node.value, str) and not node.is_literal and len(node.value) <= MAX_CHECKED_LENGTH
    return node.value if is_plain else ""


def _build_string_error(node: Node, path: KeyPath, hint: str) -> InputError:
    quoting = (
        "quote it for YAML too, as in KEY='\"text\"'" if node.location.startswith("--set ") else "quote it"
    )
    return node.build_error(path, f"YAML reads '{node.value}' as a string. {hint} For a string, {quoting}.")
