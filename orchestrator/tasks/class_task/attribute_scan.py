"""Lists the values that a task holds, with a fingerprint of each, independently of its `state_dict`."""

import io
import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple

import numpy as np

from orchestrator.provenance.snapshot_import import is_local
from orchestrator.tasks.class_task.fingerprints import (
    fingerprint_array,
    fingerprint_plain_value,
    fingerprint_scalar,
)
from orchestrator.tasks.lazy_torch import get_imported_torch

MAX_DEPTH = 24
MAX_SEQUENCE_LENGTH = 100  # a longer sequence of objects holds data, so only its length is compared
MAX_CONTAINER_ATTRIBUTES = 500  # within one container; the rest are not compared
MAX_STATE_ENTRIES = 2
SCALAR_TYPES = (int, float, str, type(None))

type AttributePath = tuple[str, ...]  # joined, it is an expression such as self.heads[0].weight
type Setter = Callable[[Any], object]
# "weights" are parameters and persistent buffers. An "object" has a `state_dict`, as an optimizer does.
type Kind = Literal["weights", "array", "object", "rng", "iterator", "value"]


class Attribute(NamedTuple):
    kind: Kind
    fingerprint: tuple[int, ...]  # for an array, that of its elements and `requires_grad`
    value: Any = None  # for "object" and "rng", the state
    setter: Setter | None = None  # None if the value cannot be restored by assignment


class AttributeScan:
    def __init__(self, task_package: str | None) -> None:
        """`task_package` is None for the scan of a state, which has no limit on its containers."""
        self.attributes: dict[AttributePath, Attribute] = {}
        self.objects: dict[AttributePath, Any] = {}  # those whose attributes were scanned
        self._task_package, self._torch = task_package, get_imported_torch()
        self._visited: dict[int, Any] = {}  # the reference prevents the reuse of an ID

    @classmethod
    def from_task(cls, task: Any) -> AttributeScan:
        """Scan the attributes of `task` recursively, and the globals of the module that defines its class."""
        module_name = type(task).__module__
        scan = cls(module_name.partition(".")[0])
        scan._scan_object(("self",), task)
        module_globals = getattr(sys.modules.get(module_name), "__dict__", {})
        for name in list(module_globals):
            if not name.startswith("__"):
                scan._scan_item((name,), module_globals, name)
        return scan

    @classmethod
    def from_state(cls, state: Any) -> AttributeScan:
        scan = cls(None)
        scan._scan_item((), [state], 0)
        return scan

    def _scan_object(self, path: AttributePath, value: Any) -> None:
        self._visited[id(value)] = self.objects[path] = value
        members = getattr(value, "__dict__", {})
        names = list(members)
        if self._torch and isinstance(value, self._torch.nn.Module):
            for group in (value._parameters, value._buffers, value._modules):
                for name in group:
                    is_weight = name not in value._non_persistent_buffers_set
                    self._scan_item((*path, f".{name}"), group, name, is_weight=is_weight)
            names = sorted(members.keys() - _list_module_internals(self._torch))
        for name in names:
            self._scan_item((*path, f".{name}"), members, name)
        for slot in _list_slots(type(value)):  # type: ignore[arg-type]
            with suppress(AttributeError):
                self._scan_value(
                    (*path, f".{slot.__name__}"), slot.__get__(value), partial(slot.__set__, value)
                )

    def _scan_item(self, path: AttributePath, container: Any, key: Any, *, is_weight: bool = False) -> None:
        setter = None if isinstance(container, tuple) else partial(container.__setitem__, key)
        self._scan_value(path, container[key], setter, is_weight=is_weight)

    def _scan_value(
        self, path: AttributePath, value: Any, setter: Setter | None, *, is_weight: bool = False
    ) -> None:
        if isinstance(value, bool):  # a flag may stand for an action that has to be repeated
            self.attributes[path] = Attribute("value", (value,))
        elif type(value) in SCALAR_TYPES or isinstance(value, np.number):
            self.attributes[path] = Attribute("value", (fingerprint_scalar(value),), value, setter)
        elif id(value) not in self._visited and len(path) <= MAX_DEPTH:
            self._visited[id(value)] = value
            with suppress(Exception):  # any object can raise when it is inspected
                if attribute := self._describe_value(path, value, setter, is_weight=is_weight):
                    self.attributes[path] = attribute

    def _describe_value(
        self, path: AttributePath, value: Any, setter: Setter | None, *, is_weight: bool
    ) -> Attribute | None:
        torch = self._torch
        if isinstance(value, np.ndarray) or (torch and isinstance(value, torch.Tensor)):
            if getattr(value, "grad_fn", None):  # an intermediate result
                return None
            requires_grad = getattr(value, "requires_grad", False)
            kind: Kind = "weights" if is_weight or requires_grad else "array"
            return Attribute(kind, (fingerprint_array(value), requires_grad), value, setter)
        if isinstance(value, dict | list | tuple | set | deque):
            if (fingerprint := fingerprint_plain_value(value)) is not None:
                return Attribute("value", (fingerprint,), value, setter)
            self._scan_container(path, value)
            return Attribute("value", (len(value),))
        is_composite = torch and isinstance(value, torch.nn.Module | torch.utils.data.DataLoader)
        if not is_composite and (attribute := self._describe_stateful_object(value)):
            return attribute
        if is_composite or self._is_task_object(value):
            self._scan_object(path, value)
        elif hasattr(type(value), "__next__") and not isinstance(value, io.IOBase):
            return Attribute("iterator", ())
        # The internals of a library's other objects, such as a logger, are not training state.
        return Attribute("value", (fingerprint_scalar(type(value).__qualname__),))

    def _scan_container(self, path: AttributePath, container: Any) -> None:
        has_limits, start_count = self._task_package is not None, len(self.attributes)
        keys: Iterable[Any] = container if isinstance(container, dict) else range(len(container))
        if isinstance(container, set) or (
            has_limits and not isinstance(container, dict) and len(container) > MAX_SEQUENCE_LENGTH
        ):
            return
        for index, key in enumerate(keys):
            if has_limits and max(index, len(self.attributes) - start_count) >= MAX_CONTAINER_ATTRIBUTES:
                # Restoring only the scanned part would hide that the rest is not restored.
                for scanned in list(islice(reversed(self.attributes), len(self.attributes) - start_count)):
                    self.attributes[scanned] = self.attributes[scanned]._replace(setter=None)
                return
            label = repr(key) if type(key) in SCALAR_TYPES else f"#{index}"
            self._scan_item((*path, f"[{label}]"), container, key)

    def _describe_stateful_object(self, value: Any) -> Attribute | None:
        if accessors := self._find_rng_accessors(value):
            return Attribute("rng", (fingerprint_plain_value(accessors[0]) or 0,), *accessors)
        # The task's own `state_dict` methods are not trusted, since they are what is being verified.
        load_method = getattr(type(value), "load_state_dict", None)
        if not load_method or _is_task_module(load_method.__module__, self._task_package):
            return None
        state = value.state_dict()
        if (fingerprint := fingerprint_plain_value(state)) is not None:
            return Attribute("object", (fingerprint,), state, value.load_state_dict)
        # An optimizer is restored whole or not at all, so the state of a few parameters represents it.
        sample = {
            key: dict(islice(item.items(), MAX_STATE_ENTRIES)) if isinstance(item, dict) else item
            for key, item in state.items()
        }
        entries = AttributeScan.from_state(sample).attributes.values()
        return Attribute("object", tuple(sorted(sum(entry.fingerprint) for entry in entries)))

    def _find_rng_accessors(self, value: Any) -> tuple[Any, Setter] | None:
        """Return the state of an RNG as a plain value, and the state's setter."""
        if isinstance(value, random.Random):
            return value.getstate(), value.setstate
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state, partial(setattr, value.bit_generator, "state")
        if isinstance(value, np.random.RandomState):
            name, keys, *others = value.get_state()
            return (name, np.asarray(keys).tolist(), *others), value.set_state
        if (torch := self._torch) and isinstance(value, torch.Generator):
            return value.get_state().numpy().tobytes(), lambda state: value.set_state(
                torch.frombuffer(bytearray(state), dtype=torch.uint8)
            )
        return None

    def _is_task_object(self, value: Any) -> bool:
        return (
            bool(self._torch and isinstance(value, self._torch.utils.data.Sampler))
            or type(value) in (Namespace, SimpleNamespace)
            or (not isinstance(value, type) and _is_task_module(type(value).__module__, self._task_package))
        )


@cache
def _is_task_module(module_name: str, task_package: str | None) -> bool:
    package = module_name.partition(".")[0]
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return package == task_package or (package != "orchestrator" and file is not None and is_local(file))


@cache
def _list_module_internals(torch: ModuleType) -> frozenset[str]:
    return frozenset(vars(torch.nn.Module()))


@cache
def _list_slots(value_type: type) -> list[MemberDescriptorType]:
    classes = (cls for cls in value_type.__mro__ if "__slots__" in vars(cls))
    return [item for cls in classes for item in vars(cls).values() if isinstance(item, MemberDescriptorType)]
