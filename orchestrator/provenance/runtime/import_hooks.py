"""Runs a callback when the script imports a library, so that no library is imported just to be observed."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def call_after_import(module_name: str, callback: Callable[[Any], None]) -> None:
    """Call `callback(module)` once the module has been executed, or now if it is already imported."""
    if module_name in sys.modules:
        callback(sys.modules[module_name])
    else:
        sys.meta_path.insert(0, _NotifyingFinder(module_name, callback))


class _NotifyingFinder:
    def __init__(self, module_name: str, callback: Callable[[Any], None]) -> None:
        self._module_name, self._callback = module_name, callback
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._module_name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute_module = spec.loader.exec_module

        def execute_and_notify(module: ModuleType) -> None:
            execute_module(module)
            if module.__name__ == name:  # a loader may serve several modules
                self._callback(module)

        spec.loader.exec_module = execute_and_notify  # type: ignore[method-assign]
        return spec
