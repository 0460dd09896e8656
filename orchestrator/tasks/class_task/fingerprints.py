"""Cheap fingerprints of arrays and plain values, which are equal in any process for equal values."""

import io
import pickle
import sys
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

MAX_PLAIN_BYTES = 256 * 1024
SAMPLE_SIZE = 1_024  # the number of elements that represent an array, so that its size does not matter
PICKLE_PROTOCOL = 4
PLAIN_CONTAINER_TYPES = (Counter, OrderedDict, defaultdict, deque)
PLAIN_MODULES = ("builtins", "collections", "numpy")  # of the functions that rebuild a plain value


def fingerprint_array(array: Any) -> int:
    """Return 0 for an array that cannot be read, such as a sparse, a quantized or a lazy tensor."""
    if isinstance(array, np.ndarray):
        if array.dtype.hasobject:
            return array.size
        return zlib.crc32(array.flat[:: array.size // SAMPLE_SIZE | 1].tobytes(), array.size)
    torch = sys.modules["torch"]
    try:
        elements = array.detach()
        if (step := elements.numel() // SAMPLE_SIZE | 1) > 1:
            elements = (
                elements.view(-1)[::step]
                if elements.is_contiguous()
                else elements.take(torch.arange(0, elements.numel(), step, device=elements.device))
            )
        content = elements.cpu().to(torch.promote_types(elements.dtype, torch.float64)).numpy().tobytes()
    except RuntimeError, TypeError, ValueError:
        return 0
    return zlib.crc32(content, array.numel())


def fingerprint_scalar(value: Any) -> int:
    return zlib.crc32(pickle.dumps(value[:MAX_PLAIN_BYTES] if type(value) is str else value, PICKLE_PROTOCOL))


def fingerprint_plain_value(value: Any) -> int | None:
    """Return None unless `value` is small and consists of numbers, strings and containers."""
    pickler = _PlainPickler(buffer := _LimitedBuffer(), PICKLE_PROTOCOL)
    pickler.fast = True  # without the memo, equal values give equal bytes
    try:
        pickler.dump(value)
    except ValueError, AttributeError, RecursionError, pickle.PicklingError:
        return None
    return zlib.crc32(buffer.getbuffer())


class _LimitedBuffer(io.BytesIO):
    def write(self, content: Any, /) -> int:
        if self.tell() + len(content) > MAX_PLAIN_BYTES:
            raise ValueError(f"the pickle exceeds {MAX_PLAIN_BYTES} bytes")
        return super().write(content)


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """pickle calls this for every object except numbers, strings and the built-in containers."""
        if not (
            type(value) in PLAIN_CONTAINER_TYPES
            or isinstance(value, np.number | np.dtype)
            or (callable(value) and value.__module__.partition(".")[0] in PLAIN_MODULES)
        ):
            raise ValueError(f"{type(value).__name__} is not a plain type")
        return NotImplemented
