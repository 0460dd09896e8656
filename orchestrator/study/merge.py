"""The merge rule shared by profiles, `--set` overrides, datasets and arms."""

from dataclasses import replace

from orchestrator.study.nodes import KeyPath, Node

LIST_INDEX_MESSAGE = "a dotted path cannot index into a list. Specify the entire list."


def strip_layer_prefix(path: KeyPath) -> tuple[KeyPath, bool]:
    """Return `path` without its profile, arm and dataset prefix, and whether it is in an arm or a dataset."""
    if path[:1] == ("profiles",) and len(path) > 1:
        path = path[2:]
    original_length = len(path)
    for section in ("arms", "datasets"):
        if path[:1] == (section,) and len(path) > 2:
            path = path[2:]
    return path, len(path) < original_length


def merge_nodes(base: Node | None, override: Node, path: KeyPath = (), *, has_groups: bool = False) -> Node:
    """Merge mappings recursively and replace other values. Null removes a key, except inside `config`.

    With `has_groups`, the value of a key of `config` and its nested keys do not replace each other.
    """
    local_path, _ = strip_layer_prefix(path)
    is_atomic = len(local_path) == 2 and local_path[0] in ("space", "vary")
    if base and base.typed_key is not None and override.typed_key is None:
        # The segment "1" of `weights.1` may refer to the integer key 1.
        override = replace(override, typed_key=base.typed_key)
    is_config = local_path[:1] == ("config",)
    if is_atomic or (is_config and base is None):
        return override
    if base and isinstance(base.value, list):
        for key, node in override.entries.items():
            if key.isdigit() and node.typed_key is None:
                raise node.build_error((*path, key), LIST_INDEX_MESSAGE)
    if has_groups and is_config and base and base.is_mapping != override.is_mapping:
        base, override = base.to_group(), override.to_group()
    if not override.is_mapping:
        return override
    entries = dict(base.entries) if base else {}
    for key, node in override.entries.items():
        child_path, is_in_layer = strip_layer_prefix((*path, key))
        if node.value is not None or is_config:
            entries[key] = merge_nodes(entries.get(key), node, (*path, key), has_groups=has_groups)
        elif key in entries and entries[key].value is not None:
            del entries[key]
        elif is_in_layer and child_path:
            entries[key] = node  # a tombstone, which removes the inherited key when the cell is resolved
    return (base if base and base.is_mapping else override).replace_value(entries)
