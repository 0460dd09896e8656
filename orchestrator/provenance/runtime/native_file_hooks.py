"""Raises the audit event "open" for the library functions that open a file in native code."""

import os
import sys
from abc import ABC
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce, wraps
from itertools import accumulate
from pathlib import Path
from typing import Any

from orchestrator.provenance.runtime.import_hooks import call_after_import

READ_FLAGS, WRITE_FLAGS = os.O_RDONLY, os.O_WRONLY | os.O_TRUNC
TRAINER_WEIGHT_FILES = ("model.safetensors", "adapter_model.safetensors", "pytorch_model.bin")

# Takes the positional and the keyword arguments of a call.
Observer = Callable[[tuple[Any, ...], dict[str, Any]], None]


def audit_native_functions() -> None:
    for module_name, observers in OBSERVERS.items():
        call_after_import(module_name, partial(_wrap_functions, observers))


def _wrap_functions(observers: dict[str, Observer], module: Any) -> None:
    for qualified_name, observer in observers.items():
        *owner_names, name = qualified_name.split(".")
        with suppress(AttributeError):  # another version of the library
            owner = reduce(getattr, owner_names, module)
            original = getattr(owner, name)
            wrapper = _wrap_callable(original, observer)
            # A package that is already imported may export it too, as torch does for `save`.
            package_names = accumulate(module.__name__.split("."), "{}.{}".format)
            for namespace in (owner, *map(sys.modules.get, package_names)):
                if namespace is owner or getattr(namespace, "__dict__", {}).get(name) is original:
                    setattr(namespace, name, wrapper)


def _wrap_callable(original: Any, observer: Observer) -> Any:
    @wraps(original, updated=() if isinstance(original, type) else ("__dict__",))
    def observe_and_call(*arguments: Any, **keywords: Any) -> Any:
        with suppress(
            LookupError, AttributeError, TypeError, OSError
        ):  # another signature or an invalid path
            observer(arguments, keywords)
        return original(*arguments, **keywords)

    if not isinstance(original, type):
        return observe_and_call

    class Proxy(ABC):  # noqa: B024  (a native class cannot be subclassed, and `isinstance` needs a class)
        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            return observe_and_call(*arguments, **keywords)

    Proxy.register(original)
    return Proxy


def _observe_argument(
    index: int, name: str, flags: int, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    file = keywords[name] if name in keywords else arguments[index]
    for path in file if isinstance(file, list) else [file]:
        if isinstance(path, (str, os.PathLike)):
            sys.audit("open", os.fspath(path), None, flags)
            if flags == READ_FLAGS and Path(path).is_dir():
                for directory, _, names in os.walk(str(path)):
                    for file_name in names:
                        sys.audit("open", f"{directory}/{file_name}", None, flags)


def _observe_hdf5_file(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    mode = keywords.get("mode", arguments[2] if len(arguments) > 2 else "r")
    _observe_argument(1, "name", WRITE_FLAGS if mode == "w" else READ_FLAGS, arguments, keywords)


def _observe_best_model(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """If the best checkpoint was deleted, Trainer opens no file and continues with the last model."""
    for name in TRAINER_WEIGHT_FILES:
        sys.audit("open", f"{arguments[0].state.best_model_checkpoint}/{name}", None, READ_FLAGS)


OBSERVERS: dict[str, dict[str, Observer]] = {
    "torch.serialization": {"save": partial(_observe_argument, 1, "f", WRITE_FLAGS)},
    "safetensors": {
        "serialize_file": partial(_observe_argument, 1, "filename", WRITE_FLAGS),
        "safe_open": partial(_observe_argument, 0, "filename", READ_FLAGS),
    },
    "safetensors.torch": {  # it may have imported the functions above before they were wrapped
        "save_file": partial(_observe_argument, 1, "filename", WRITE_FLAGS),
        "load_file": partial(_observe_argument, 0, "filename", READ_FLAGS),
    },
    "cv2": {
        "imread": partial(_observe_argument, 0, "filename", READ_FLAGS),
        "imwrite": partial(_observe_argument, 0, "filename", WRITE_FLAGS),
    },
    "pyarrow.parquet.core": {
        "read_table": partial(_observe_argument, 0, "source", READ_FLAGS),
        "ParquetFile.__init__": partial(_observe_argument, 1, "source", READ_FLAGS),
        "ParquetWriter.__init__": partial(_observe_argument, 1, "where", WRITE_FLAGS),
    },
    "pyarrow": {"memory_map": partial(_observe_argument, 0, "path", READ_FLAGS)},
    "pyarrow.csv": {"read_csv": partial(_observe_argument, 0, "input_file", READ_FLAGS)},
    "pyarrow.dataset": {"dataset": partial(_observe_argument, 0, "source", READ_FLAGS)},
    "pyarrow.feather": {"read_table": partial(_observe_argument, 0, "source", READ_FLAGS)},
    "polars": {
        f"{action}_{file_format}": partial(_observe_argument, 0, "source", READ_FLAGS)
        for action in ("read", "scan")
        for file_format in ("csv", "parquet")
    },
    "h5py": {"File.__init__": _observe_hdf5_file},
    "xgboost.core": {
        "Booster.save_model": partial(_observe_argument, 1, "fname", WRITE_FLAGS),
        "Booster.load_model": partial(_observe_argument, 1, "fname", READ_FLAGS),
    },
    "transformers.trainer": {"Trainer._load_best_model": _observe_best_model},
}
