"""A task's state as bytes that `torch.load` reads. torch is not needed for a state without tensors."""

import io
import pickle
import sys
from typing import Any
from zipfile import ZipFile

from orchestrator.tasks.lazy_torch import get_imported_torch

# The layout that `torch.save` writes to a buffer.
PICKLE_ENTRY = "archive/data.pkl"
STORAGE_PREFIX = "archive/data/"
METADATA_ENTRIES = {"archive/version": "3\n", "archive/byteorder": sys.byteorder}
PICKLE_PROTOCOL = 2  # the only one that torch.load(weights_only=True) supports


def serialize_state(state: dict[str, Any]) -> bytes:
    """Return a copy of `state` that further training cannot change."""
    buffer = io.BytesIO()
    if torch := get_imported_torch():
        torch.save(state, buffer)
    else:
        with ZipFile(buffer, "w") as archive:
            archive.writestr(PICKLE_ENTRY, pickle.dumps(state, PICKLE_PROTOCOL))
            for name, content in METADATA_ENTRIES.items():
                archive.writestr(name, content)
    return buffer.getvalue()


def deserialize_state(payload: bytes) -> dict[str, Any]:
    if not get_imported_torch():
        with ZipFile(io.BytesIO(payload)) as archive:
            if not any(name.startswith(STORAGE_PREFIX) for name in archive.namelist()):
                return pickle.loads(archive.read(PICKLE_ENTRY))
    import torch

    map_location = None if torch.cuda.is_available() else "cpu"
    return torch.load(io.BytesIO(payload), weights_only=False, map_location=map_location)
