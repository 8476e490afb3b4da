"""Sends only the largest values of each layer. The sender must carry the rest over."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from fedbeam.learning.codecs.codec import Codec, FixedLengthCodec
from fedbeam.learning.codecs.dense import Float32, Quantized
from fedbeam.learning.codecs.packing import pack, pack_scales, packed_size, unpack, unpack_scales
from fedbeam.ndarrays import FloatArray, IntArray

_RAW_DEFLATE = -15
_MORE = 255


class Signs(FixedLengthCodec):
    """Each layer's mean magnitude as the upper half of a float32, then one bit for each sign."""

    def __init__(self, layer_sizes: Sequence[int]) -> None:
        super().__init__(layer_sizes)
        self._sizes = np.array(layer_sizes)
        self._header_bytes = 2 * len(layer_sizes)
        self.payload_bytes = self._header_bytes + -(-self.num_values // 8)

    def encode(self, values: FloatArray, rng: np.random.Generator | None) -> bytes:
        scales = np.add.reduceat(np.abs(values), self.starts) / self._sizes
        return pack_scales(scales) + bytes(np.packbits(values < 0).data)

    def decode(self, payload: bytes) -> FloatArray:
        scales = unpack_scales(payload[: self._header_bytes]).repeat(self._sizes)
        bits = np.frombuffer(payload, dtype=np.uint8, offset=self._header_bytes)
        return np.where(np.unpackbits(bits, count=self.num_values), -scales, scales)


class Sparse(Codec):
    """A payload is the kept values in a dense codec, then their places.

    Places are sent as the gaps between them. A gap's low bits are as good as random, so they are
    just packed. Its high part is a byte (with a 255 before it for each 255 more), and those bytes
    are Huffman-coded by zlib, whose table then stays tiny.
    """

    needs_error_feedback = True

    def __init__(self, layer_sizes: Sequence[int], bits: int, keep: float) -> None:
        super().__init__(layer_sizes)
        self._counts = [math.ceil(keep * size) for size in layer_sizes]
        self._kept = (
            Quantized(self._counts, bits)
            if 1 < bits < 32
            else (Signs if bits == 1 else Float32)(self._counts)
        )
        num_kept = self._kept.num_values
        self._low_bits = min(8, int(math.log2(self.num_values / num_kept)))
        self._high_start = self._kept.payload_bytes + packed_size(num_kept, self._low_bits)
        self.payload_bytes = self._high_start + num_kept // 4 + 12

    def encode(self, values: FloatArray, rng: np.random.Generator | None) -> bytes:
        magnitude = np.abs(values)  # A NaN sorts last, so it is kept, and seen.
        largest = [
            np.argpartition(magnitude[layer], -count)[-count:] + layer.start
            for layer, count in zip(self.layers, self._counts, strict=True)
        ]
        places = np.sort(np.concatenate(largest))
        with np.errstate(all="ignore"):
            return self._kept.encode(values[places], None) + self._encode_places(places)

    def decode(self, payload: bytes) -> FloatArray:
        values = np.zeros(self.num_values, dtype=np.float32)
        values[self._places(payload)] = self._kept.decode(payload[: self._kept.payload_bytes])
        return values

    def check(self, payload: bytes) -> None:
        if len(payload) <= self._high_start:
            raise ValueError(f"has only {len(payload)} bytes")
        self._kept.check(payload[: self._kept.payload_bytes])
        self._places(payload)

    def _encode_places(self, places: IntArray) -> bytes:
        high, low = np.divmod(np.diff(places, prepend=-1) - 1, 1 << self._low_bits)
        ends = (high // _MORE + 1).cumsum() - 1
        symbols = np.full(ends[-1] + 1, _MORE, dtype=np.uint8)
        symbols[ends] = high % _MORE
        # The smallest window and tables that do: setting up larger ones takes most of the time.
        huffman = zlib.compressobj(9, zlib.DEFLATED, -9, 6, zlib.Z_HUFFMAN_ONLY)
        coded = huffman.compress(symbols.data) + huffman.flush()
        return pack(low.astype(np.uint8), self._low_bits) + coded

    def _places(self, payload: bytes) -> IntArray:
        num_kept, huffman = self._kept.num_values, zlib.decompressobj(_RAW_DEFLATE)
        most = num_kept + self.num_values // _MORE + 1
        try:
            symbols = np.frombuffer(huffman.decompress(payload[self._high_start :], most), np.uint8)
        except zlib.error:
            raise ValueError("has damaged places") from None
        highs_so_far = symbols.cumsum(dtype=np.int64)[symbols != _MORE]
        if len(highs_so_far) != num_kept or not huffman.eof or huffman.unused_data:
            raise ValueError("has too many or too few places")
        low = unpack(payload[self._kept.payload_bytes : self._high_start], num_kept, self._low_bits)
        places = (highs_so_far << self._low_bits) + (low.astype(np.int64) + 1).cumsum() - 1
        if places[-1] >= self.num_values:
            raise ValueError("has places outside the model")
        return np.asarray(places)
