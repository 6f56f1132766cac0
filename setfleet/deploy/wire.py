"""Messages as bytes: msgpack maps, with arrays encoded as the openpi protocol does it."""

import math
import re
from typing import Any, Literal, get_args

import msgpack
import numpy as np

from setfleet.core.errors import FormatError, InputError

Message = dict[str, Any]
PROTOCOL = 1
Channel = Literal["latest", "stable"]
CHANNELS = get_args(Channel)
MAX_BYTES = 2**24
MAX_DEPTH = 8
MAX_VALUES = 2**16  # in all of a message's lists and maps; an array counts as a few
MAX_NAME = 64
REFUSED = 1008  # the websocket close code after which trying again is pointless
_PLAIN_DTYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


def encode(message: Message) -> bytes:
    return bytes(msgpack.packb(message, default=_pack_array))


def _pack_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"cannot send a {type(value).__name__}")
    return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}


def decode(data: bytes | str) -> Message:
    """Raises `FormatError` for anything but a map of plain, finite values within the limits."""
    if isinstance(data, str):
        raise FormatError("a message must be binary msgpack, not text")
    values = 0

    def counted(container: Any) -> Any:  # as it is read, since a few bytes can stand for a lot of work
        nonlocal values
        if (values := values + 1 + len(container)) > MAX_VALUES:
            raise FormatError(f"a message holds at most {MAX_VALUES} values; send large ones as arrays")
        return container

    try:
        limits = {"max_array_len": MAX_VALUES, "max_map_len": MAX_VALUES, "max_ext_len": 0}
        message = _checked(msgpack.unpackb(data, list_hook=counted, object_hook=counted, **limits), depth=1)
    except msgpack.StackError:
        raise FormatError(f"a message is nested at most {MAX_DEPTH} deep") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"not a valid message: {str(error)[:200] or type(error).__name__}") from None
    if not isinstance(message, dict):
        raise FormatError("a message must be a map")
    return message


def _checked(value: Any, depth: int) -> Any:
    if isinstance(value, dict | list) and depth > MAX_DEPTH:
        raise FormatError(f"a message is nested at most {MAX_DEPTH} deep")
    match value:
        case {b"__ndarray__": _, b"data": bytes(data), b"dtype": dtype, b"shape": list(shape)}:
            if not all(type(size) is int and size >= 0 for size in shape):
                raise FormatError("an array's shape must be whole numbers")
            return _finite(np.frombuffer(data, _plain(dtype)).reshape(shape))
        case {b"__npgeneric__": _, b"data": int(number) | float(number), b"dtype": dtype}:
            with np.errstate(over="ignore"):
                return _finite(np.array(_finite(number)).astype(_plain(dtype))).item()
        case dict() if all(isinstance(key, str) for key in value):
            return {key: _checked(inner, depth + 1) for key, inner in value.items()}
        case list():
            return [_checked(inner, depth + 1) for inner in value]
        case float():
            return _finite(value)
        case None | int() | str() | bytes():
            return value
    raise FormatError("a message holds only numbers, text, bytes, arrays, lists, and maps with text keys")


def _plain(dtype: object) -> np.dtype[Any]:
    if not isinstance(dtype, str) or not _PLAIN_DTYPE.fullmatch(dtype):
        raise FormatError("an array must hold booleans, integers or floats")
    return np.dtype(dtype)


def _finite(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray)
    if not (value.dtype.kind != "f" or np.isfinite(value).all() if is_array else math.isfinite(value)):
        raise FormatError("a message cannot hold NaN or infinity")
    return value


def checked_name(name: str) -> str:
    """Of a robot or a person. It is only ever shown or compared."""
    if not (name := name.strip()) or len(name) > MAX_NAME or not name.isprintable():
        raise InputError(f"a name is 1 to {MAX_NAME} printable characters")
    return name
