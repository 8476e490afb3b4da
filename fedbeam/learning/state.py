"""Stores what a strategy or an update transform remembers: the values of its attributes.

The format is MessagePack with a few extension types. Unlike a pickle, it runs no code when read.
"""

import io
from typing import Any

import msgpack
import numpy as np

from fedbeam.errors import InputError

State = dict[str, Any]

_ARRAY, _SCALAR, _TUPLE, _SET = range(4)


def pack_state(state: object) -> bytes:
    packed: bytes = msgpack.packb(state, default=_to_extension, strict_types=True)
    return packed


def unpack_state(packed: bytes) -> Any:
    """Raises ValueError for bytes that `pack_state` did not write."""
    try:
        return msgpack.unpackb(packed, ext_hook=_from_extension, strict_map_key=False)
    except (TypeError, EOFError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _to_extension(value: object) -> msgpack.ExtType:
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        np.save(file := io.BytesIO(), value)
        return msgpack.ExtType(
            _SCALAR if isinstance(value, np.generic) else _ARRAY, file.getvalue()
        )
    if type(value) is tuple or type(value) is set:
        return msgpack.ExtType(_TUPLE if type(value) is tuple else _SET, pack_state(list(value)))
    raise InputError(
        f"A plug-in's attribute holds a {type(value).__name__}, which a checkpoint cannot store. "
        "Keep numbers, text, NumPy arrays, and plain lists, tuples, sets and dicts of them. For "
        "randomness, use `round.rng(...)` or `turn.rng`."
    )


def _from_extension(code: int, packed: bytes) -> object:
    if code in (_ARRAY, _SCALAR):
        array = np.load(io.BytesIO(packed))
        return array if code == _ARRAY else array[()]
    return (tuple if code == _TUPLE else set)(unpack_state(packed))
