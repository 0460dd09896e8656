"""Finds and restores what a `state_dict` omits, by comparing the task's attributes at two points in time."""

import math
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from orchestrator.base.formatting import join_items
from orchestrator.tasks.class_task.attribute_scan import Attribute, AttributePath, AttributeScan, Kind

MAX_STORED_BYTES = 64 * 2**20  # of the omitted arrays in one checkpoint
MAX_SMALL_ARRAY_ELEMENTS = 4_096  # storing such an array is faster than searching for it
ARRAY_KINDS = ("weights", "array")
MUTABLE_CONTAINER_TYPES = (dict, list, set, deque)


class Change(NamedTuple):
    """Checkpoints store it, so its name and its fields are part of the run directory's format."""

    kind: Kind
    fingerprint: tuple[int, ...]
    payload: bytes | None  # the pickled value
    is_in_place: bool  # whether training has modified the initial object, and not replaced it


type Changes = dict[AttributePath, Change]


class StateAudit:
    """Construct it right after the task, so that only what training changes is compared."""

    def __init__(self, task: Any) -> None:
        self._task = task
        attributes = self._scan_attributes()
        self._initial = {path: (item.kind, item.fingerprint) for path, item in attributes.items()}
        self._initial_references = {
            path: reference for path, item in attributes.items() if (reference := _build_reference(item))
        }
        self._has_evaluated = False
        self._caches: dict[AttributePath, tuple[int, ...]] = {}  # the fingerprint of each
        self._saved_paths: set[AttributePath] = set()  # of the arrays that were found in a state
        self.unsaved_weights: list[AttributePath] = []  # those that the last state is known to lack

    def _scan_attributes(self) -> dict[AttributePath, Attribute]:
        return AttributeScan.from_task(self._task).attributes

    def _is_initial_object(self, path: AttributePath, attribute: Attribute) -> bool:
        reference = self._initial_references.get(path)
        return reference is not None and reference() is attribute.value

    def _is_cache(self, path: AttributePath, attribute: Attribute) -> bool:
        return self._caches.get(path) == attribute.fingerprint

    @contextmanager
    def detect_caches(self) -> Iterator[None]:
        """Enclose an evaluation. The arrays that the first one loads are not stored until they change."""
        if self._has_evaluated:
            yield
            return
        earlier_paths = {path for path, item in self._scan_attributes().items() if item.kind in ARRAY_KINDS}
        yield
        self._has_evaluated = True
        self._caches = {
            path: item.fingerprint
            for path, item in self._scan_attributes().items()
            if item.kind == "array" and path not in earlier_paths and _is_large(item)
        }

    def capture_changes(self, state: Any) -> Changes:
        """Return every iterator and each attribute that has changed, with its value unless `state` has it."""
        changed = {
            path: item
            for path, item in self._scan_attributes().items()
            if item[:2] != self._initial.get(path) or item.kind == "iterator"
        }
        self._find_saved_arrays(changed, state)
        changes, stored_bytes = {}, 0
        for path, item in changed.items():
            payload, is_in_place = None, self._is_initial_object(path, item)
            is_needed = path not in self._saved_paths and not self._is_cache(path, item)
            if item.setter and is_needed and (is_in_place or item.kind != "weights"):
                with suppress(Exception):  # without a payload, an unrestored value restarts the training run
                    size = item.value.nbytes if item.kind in ARRAY_KINDS else 0
                    if stored_bytes + size <= MAX_STORED_BYTES:
                        payload, stored_bytes = _serialize_value(item), stored_bytes + size
            changes[path] = Change(item.kind, item.fingerprint, payload, is_in_place)
        return changes

    def _find_saved_arrays(self, changed: Mapping[AttributePath, Attribute], state: Any) -> None:
        # Scanning the state takes time, so weights are searched for only until they are found.
        self._saved_paths = {
            path for path in self._saved_paths if path in changed and changed[path].kind == "weights"
        }
        arrays = {
            path: item
            for path, item in changed.items()
            if (item.kind == "weights" and path not in self._saved_paths)
            or (item.kind == "array" and not self._is_cache(path, item) and _is_large(item))
        }
        entries = AttributeScan.from_state(state).attributes.values() if arrays else []
        saved = {entry.fingerprint[0] for entry in entries if entry.kind in ARRAY_KINDS}
        self._saved_paths.update(path for path, item in arrays.items() if item.fingerprint[0] in saved)
        weights = [path for path, item in changed.items() if item.kind == "weights"]
        is_comparable = not self._saved_paths.isdisjoint(weights)  # a state may also hold bytes or a path
        self.unsaved_weights = [path for path in weights if is_comparable and path not in self._saved_paths]

    def assign_values(self, changes: Changes) -> None:
        """Restore the stored values that differ, in the same way as training has changed each of them."""
        scan = AttributeScan.from_task(self._task)
        for path, change in changes.items():
            current = scan.attributes.get(path)
            if change.payload is None or (current and current[:2] == change[:2]):
                continue
            with suppress(Exception):  # the value then counts as unrestored
                value = pickle.loads(change.payload)
                if current and change.is_in_place and self._is_initial_object(path, current):
                    _overwrite_value(current.value, value)
                elif change.kind in ("object", "rng") or (current and current.kind in ("object", "rng")):
                    if current and current.setter and current.kind == change.kind:
                        current.setter(value)
                elif current and current.setter and change.kind != "weights":
                    current.setter(value)
                elif not current and change.kind != "weights" and path[:-1] in scan.objects:
                    _create_attribute(scan.objects[path[:-1]], path[-1][1:], value)

    def find_unrestored(self, changes: Changes | None) -> list[AttributePath]:
        """Return the attributes that have another value than in `changes`.

        Without `changes`, return the optimizers, schedulers and RNGs that are still in their initial state.
        """
        current = {path: item[:2] for path, item in self._scan_attributes().items()}
        if changes is None:
            return [
                path
                for path, initial in self._initial.items()
                if initial[0] in ("object", "rng") and current.get(path) == initial
            ]
        return [
            path
            for path, change in changes.items()
            if change.kind != "iterator" and current.get(path) != change[:2]
        ]

    def find_stale_arrays(self, best: Changes, last: Changes) -> list[AttributePath]:
        """Return the arrays that still have their value in `last`, although the state of `best` is loaded."""
        current = self._scan_attributes()
        return [
            path
            for path, change in last.items()
            if change.kind in ARRAY_KINDS
            and path in current
            and (expected := best[path][:2] if path in best else self._initial.get(path))
            and current[path].fingerprint[0] == change.fingerprint[0] != expected[1][0]
        ]


def _is_large(array: Attribute) -> bool:
    return math.prod(array.value.shape) > MAX_SMALL_ARRAY_ELEMENTS


def _build_reference(attribute: Attribute) -> Callable[[], Any] | None:
    """Refer to an array weakly, so that the task can free it."""
    value = attribute.value
    if attribute.kind in ARRAY_KINDS:
        return weakref.ref(value)
    is_mutable = attribute.kind == "value" and isinstance(value, MUTABLE_CONTAINER_TYPES)
    return (lambda: value) if is_mutable else None


def _serialize_value(attribute: Attribute) -> bytes:
    """Copy a tensor first, since its pickle would include the whole storage of a view."""
    value = attribute.value
    return pickle.dumps(value.detach().clone() if hasattr(value, "detach") else value)


def _create_attribute(owner: Any, name: str, value: Any) -> None:
    if name not in getattr(owner, "__dict__", {}):
        object.__setattr__(owner, name, value)


def _overwrite_value(target: Any, value: Any) -> None:
    """Other objects may refer to `target`."""
    if isinstance(target, MUTABLE_CONTAINER_TYPES):
        target.clear()
        (target.update if isinstance(target, dict | set) else target.extend)(value)
    else:
        (target if isinstance(target, np.ndarray) else target.detach())[...] = value


def find_iterators(changes: Changes) -> list[AttributePath]:
    return [path for path, change in changes.items() if change.kind == "iterator"]


def format_paths(paths: Iterable[AttributePath], changes: Collection[AttributePath]) -> str:
    """Name a whole object, such as self.model, if `paths` includes everything in it that has changed."""
    selected = dict.fromkeys(paths)
    excluded = {path[:length] for path in changes if path not in selected for length in range(len(path))}
    excluded |= {(), ("self",)}
    names = (
        next((path[:length] for length in range(len(path)) if path[:length] not in excluded), path)
        for path in selected
    )
    return join_items(list(dict.fromkeys(map("".join, names))))
