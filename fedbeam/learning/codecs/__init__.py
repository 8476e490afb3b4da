"""Codecs: from a float32 vector with known layers to few bytes, and back."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fedbeam import plugins
from fedbeam.errors import InputError
from fedbeam.learning.codecs.codec import Codec, NotFiniteError
from fedbeam.learning.codecs.dense import Float32, Quantized
from fedbeam.learning.codecs.sparse import Sparse

__all__ = ["Codec", "NotFiniteError", "make_codec", "own_codec"]


def make_codec(layer_sizes: Sequence[int], bits: int, keep: float = 1.0) -> Codec:
    """Return the codec that sends the largest share `keep` of each layer, in `bits` a value."""
    if keep < 1:
        return Sparse(layer_sizes, bits, keep)
    return Float32(layer_sizes) if bits == 32 else Quantized(layer_sizes, bits)


def own_codec(name: str, options: Mapping[str, float], shapes: Sequence[tuple[int, ...]]) -> Codec:
    """Return a user's codec, after one trial, so that its faults are not blamed on the UEs."""
    found = plugins.find(Codec, name, options)  # type: ignore[type-abstract]
    if lacking := sorted(found.__abstractmethods__):
        raise InputError(f"The codec {name} lacks the method {lacking[0]}.")
    kind: type[Codec] = type(name, (found,), {"shapes": tuple(shapes)})
    sender, receiver = (kind([math.prod(shape) for shape in shapes]) for _ in range(2))
    if not hasattr(sender, "num_values"):
        raise InputError(f"{name}.__init__ must call super().__init__(layer_sizes).")
    rng = np.random.default_rng(0)
    payload = sender.encode(rng.standard_normal(sender.num_values, dtype=np.float32), rng)
    if not isinstance(payload, bytes):
        raise InputError(f"The codec {name} must encode to bytes, not {type(payload).__name__}.")
    decoded = sender.decode(payload)  # Unlike `check`, this lets an error show where it arose.
    try:
        receiver.check(payload)
        if not np.array_equal(receiver.decode(payload), decoded):
            raise ValueError("decodes to other values on another instance")
    except ValueError as error:
        raise InputError(
            f"The codec {name} cannot decode its own payload: it {error}. A server has only the "
            "payload, and nothing that `encode` has kept."
        ) from None
    receiver.payload_bytes = len(payload)
    return receiver
