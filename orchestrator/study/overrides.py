"""Application of profiles and `--set` overrides to a study, before its cells are resolved."""

from collections.abc import Mapping, Sequence

from orchestrator.base.errors import InputError
from orchestrator.base.formatting import nearest_hint
from orchestrator.study import limits
from orchestrator.study.foreign_keys import reject_wandb_sweep
from orchestrator.study.foreign_syntax import validate_searched_keys, validate_syntax
from orchestrator.study.groups import accepts_groups
from orchestrator.study.merge import merge_nodes, strip_layer_prefix
from orchestrator.study.nodes import KeyPath, Node, build_node, nest_node
from orchestrator.study.normalization import normalize_node
from orchestrator.study.schema import ParameterEntry
from orchestrator.study.validation import validate_schema
from orchestrator.study.yaml_reader import parse_yaml

Overrides = Sequence[str] | Mapping[str, object]
OVERRIDE_LOCATIONS = ("--set ", "set[")  # the prefixes from the command line and from the Python API
USER_KEYED_SECTIONS = ("arms", "datasets", "space", "vary")
# After one of these prefixes, the remainder of an override key is a single name, dots included.
LITERAL_KEY_PREFIXES = [("space",), ("vary",), ("report", "metrics"), ("report", "latex_labels")]


def apply_overrides(
    file_root: Node, profiles: Sequence[str], overrides: Overrides
) -> tuple[Node, list[Node]]:
    """Apply `profiles`, then `overrides`. Return the merged study and the overlays that were applied."""
    reject_wandb_sweep(file_root)
    parsed_overrides = _parse_overrides(overrides)
    has_groups = accepts_groups(_resolve_task(file_root, profiles, parsed_overrides))
    validate_syntax(file_root, receives_arguments=has_groups)
    file_root = normalize_node(file_root)
    validate_schema(file_root, allow_missing=True)
    defined_profiles = file_root.get_section("profiles")
    study = merge_nodes(None, _build_base_study(file_root))
    overlays = []
    for name in profiles:
        if name not in defined_profiles:
            hint = nearest_hint(name, defined_profiles)
            raise file_root.find_nearest(["profiles"]).build_error(
                (), f"--profile {name}: unknown profile. {hint}"
            )
        if defined_profiles[name].is_mapping:
            study = _apply_overlay(study, defined_profiles[name], file_root, has_groups)
            overlays.append(defined_profiles[name])
    for key, value in parsed_overrides:
        overlay = _build_overlay(study, key, value)
        validate_syntax(overlay, receives_arguments=has_groups)
        overlay = normalize_node(overlay)
        validate_schema(overlay, allow_missing=True)
        study = _apply_overlay(study, overlay, file_root, has_groups)
        overlays.append(overlay)
    validate_searched_keys(study)
    return study, overlays


def _resolve_task(file_root: Node, profiles: Sequence[str], overrides: list[tuple[str, Node]]) -> Node:
    """Return a study that has only the final `task`, on which the merge rule of `config` depends."""
    defined_profiles = file_root.get_section("profiles")
    study = Node({}, file_root.location)
    for overlay in [
        file_root,
        *(defined_profiles[name] for name in profiles if name in defined_profiles),
        *(nest_node(key.split(".", 2), value) for key, value in overrides),
    ]:
        if "task" in overlay.entries:
            study = merge_nodes(study, nest_node(["task"], overlay.entries["task"]))
    return study


def _build_base_study(file_root: Node) -> Node:
    """Drop `profiles`, and convert null arms and datasets to {}.

    The file inherits no key that null could remove, so `full: null` declares an arm with no overrides.
    """
    entries = {key: node for key, node in file_root.entries.items() if key != "profiles"}
    for section in ("arms", "datasets"):
        if section_entries := file_root.get_section(section):
            layers = {name: node.replace_value(node.entries) for name, node in section_entries.items()}
            entries[section] = entries[section].replace_value(layers)
    return file_root.replace_value(entries)


def _apply_overlay(study: Node, overlay: Node, file_root: Node, has_groups: bool) -> Node:
    for section in USER_KEYED_SECTIONS:
        defined_entries = file_root.get_section(section) | study.get_section(section)
        for name, node in overlay.get_section(section).items():
            if node.value is None and name not in defined_entries:
                hint = nearest_hint(name, defined_entries)
                raise node.build_error((section, name), f"null cannot remove an undefined key. {hint}")
    return merge_nodes(study, overlay, has_groups=has_groups)


def _parse_overrides(overrides: Overrides) -> list[tuple[str, Node]]:
    if isinstance(overrides, Mapping):
        return [(key, build_node(value, f"set[{key!r}]")) for key, value in overrides.items()]
    return [_parse_override(override) for override in overrides]


def _parse_override(override: str) -> tuple[str, Node]:
    key, separator, value_text = override.partition("=")
    location = f"--set {override}"
    if not separator or not key.strip():
        raise InputError(f"{location}: expected KEY=VALUE, such as search.trials=4.")
    value = parse_yaml(value_text, lambda _: location)
    if value.value is None and not value.source_text:  # the text is empty or a comment
        raise InputError(
            f"{location}: missing value. Use null to remove a key, and quote a string that is empty or "
            "starts with #."
        )
    return key.strip(), value


def _build_overlay(study: Node, key: str, value: Node) -> Node:
    """Build the mapping that sets `key`. Dots separate segments, except within an arm or entry name."""
    segments, path = key.split("."), KeyPath()
    if not key.isprintable():
        raise value.build_error((), "the key contains a character that is not printable.")
    if len(segments) > limits.MAX_DEPTH:
        raise value.build_error((), f"nesting depth exceeds the limit of {limits.MAX_DEPTH} levels.")
    if segments[0] == "profiles":
        raise value.build_error(
            (), "cannot override 'profiles', which are applied before --set. Set the key directly."
        )
    node: Node | None = study
    while segments:
        entries = node.entries if node else {}
        local_path, _ = strip_layer_prefix(path)
        prefix_length = next(
            (length for length in range(len(segments), 0, -1) if ".".join(segments[:length]) in entries), 0
        )
        if (
            local_path == ("space",)
            and prefix_length == len(segments) - 1
            and segments[-1] in ParameterEntry.model_fields
        ):
            entry = entries.get(".".join(segments[:prefix_length]))
            if entry and entry.is_mapping:  # override a single field and preserve the entry's other fields
                value, segments = merge_nodes(entry, nest_node(segments[-1:], value)), segments[:-1]
        if local_path in LITERAL_KEY_PREFIXES:
            prefix_length = len(segments)
        name, segments = ".".join(segments[: prefix_length or 1]), segments[prefix_length or 1 :]
        if local_path in [("arms",), ("datasets",)] and segments and name not in entries:
            _reject_misspelled_name(name, entries, value)
        path, node = (*path, name), entries.get(name)
    return nest_node(path, value)


def _reject_misspelled_name(name: str, entries: Mapping[str, Node], value: Node) -> None:
    """Reject a `name` that differs from an existing key only in case or separators.

    It would add an arm or a dataset where the user intended to override the existing one.
    """
    for existing_name in entries:
        if _normalize_name(existing_name) == _normalize_name(name):
            raise value.build_error((), f"unknown name '{name}'. Did you mean '{existing_name}'?")


def _normalize_name(name: str) -> str:
    return name.lower().replace(" ", "").replace("_", "").replace("-", "")
