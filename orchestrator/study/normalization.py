"""Normalization of a study's syntax tree before it is validated and merged."""

from dataclasses import replace

from orchestrator.base.config_values import GROUP_KEY, format_value
from orchestrator.study import limits
from orchestrator.study.merge import strip_layer_prefix
from orchestrator.study.nodes import KeyPath, Node, nest_node

SECTION_KEYS = ("config", "search", "resources", "final", "report", "vary", "arms", "datasets")
NAME_VALUE_PATHS = [("name",), ("reuse",), ("objective", "metric"), ("report", "baseline")]


def normalize_node(node: Node, path: KeyPath = ()) -> Node:
    """Expand the dotted keys of every `config`, and convert numeric names to strings."""
    local_path, _ = strip_layer_prefix(path)
    if local_path == ("config",):
        return expand_dotted_keys(node, path)
    if local_path in NAME_VALUE_PATHS and isinstance(node.value, int | float):
        return node.replace_value(node.source_text or format_value(node.value))
    if len(local_path) == 2 and local_path[0] in ("space", "vary"):
        _split_dotted_key(local_path[1], node, path)  # called for its validation
        return node
    if local_path == ("search", "pruner") and node.value is None:
        raise node.build_error(
            path, "null is ambiguous. Use none to disable pruning, or median for the default."
        )
    if not node.is_mapping:
        return node
    entries = {}
    for key, child in node.entries.items():
        if child.source_text == "" and child.value is None:
            child = _normalize_empty_value(child, (*path, key))
        entries[key] = normalize_node(
            child if child.typed_key is None else replace(child, typed_key=None), (*path, key)
        )
    return node.replace_value(entries)


def _normalize_empty_value(node: Node, path: KeyPath) -> Node:
    """Convert an empty section to {}. YAML parses it as null, which would remove the inherited section."""
    local_path, _ = strip_layer_prefix(path)
    if local_path == ("space",) and len(path) > 1:
        raise node.build_error(
            path, "missing value. Use null to disable the search, or {} to inherit the study's space."
        )
    is_section = len(local_path) == 1 and local_path[0] in SECTION_KEYS
    is_layer = len(local_path) == 2 and local_path[0] in ("arms", "datasets")
    return Node({}, node.location) if is_section or is_layer else node


def expand_dotted_keys(node: Node, path: KeyPath) -> Node:
    if not node.is_mapping:
        return node
    entries: dict[str, Node] = {}
    for key, child in node.entries.items():
        if child.value is None and child.source_text == "" and (":" in key or "=" in key):
            raise child.build_error(
                path, f"'{key}' is parsed as a key with no value. Use a colon and a space: 'key: value'."
            )
        head, *tail = [key] if child.typed_key is not None else _split_dotted_key(key, child, (*path, key))
        _insert_entry(entries, head, nest_node(tail, expand_dotted_keys(child, (*path, head, *tail))), path)
    return node.replace_value(entries)


def _insert_entry(entries: dict[str, Node], key: str, node: Node, path: KeyPath) -> None:
    """Insert `node` at `key`, merging mappings in place and rejecting a duplicate leaf."""
    if key not in entries:
        entries[key] = node
        return
    existing_node = entries[key]
    if existing_node.is_mapping != node.is_mapping:
        existing_node, node = existing_node.to_group(), node.to_group()
    if not (existing_node.is_mapping and node.is_mapping):
        key_path = path if key == GROUP_KEY else (*path, key)
        raise node.build_error(key_path, f"duplicate key (first defined at {existing_node.location}).")
    for child_key, child in node.entries.items():
        _insert_entry(existing_node.entries, child_key, child, (*path, key))
    entries[key] = existing_node


def _split_dotted_key(key: str, node: Node, path: KeyPath) -> list[str]:
    segments = key.split(".")
    if not all(segments):
        raise node.build_error(path, f"expected a dotted path with no empty segment, got '{key}'.")
    if len(path) + len(segments) > limits.MAX_DEPTH:
        raise node.build_error(path[:3], f"nesting depth exceeds the limit of {limits.MAX_DEPTH} levels.")
    return segments
