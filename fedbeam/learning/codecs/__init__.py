"""Codecs: from a float32 vector with known layers to few bytes, and back."""

from collections.abc import Sequence

from fedbeam.learning.codecs.codec import Codec, NotFiniteError
from fedbeam.learning.codecs.dense import Float32, Quantized
from fedbeam.learning.codecs.sparse import Sparse

__all__ = ["Codec", "NotFiniteError", "make_codec"]


def make_codec(layer_sizes: Sequence[int], bits: int, keep: float = 1.0) -> Codec:
    """Return the codec that sends the largest share `keep` of each layer, in `bits` a value."""
    if keep < 1:
        return Sparse(layer_sizes, bits, keep)
    return Float32(layer_sizes) if bits == 32 else Quantized(layer_sizes, bits)
