"""A codec: TernGrad (Wen et al., 2017) rounds each value at random to −s, 0 or s, without bias.

fedbeam train --codec examples/own_codec.py:Ternary --plain-updates
"""

import zlib

import numpy as np

import fedbeam


class Ternary(fedbeam.Codec):
    """A payload is each layer's largest magnitude s as float32, and then the deflated signs."""

    def encode(self, values, rng):
        scales = np.array([np.abs(values[layer]).max() for layer in self.layers], dtype="<f4")
        is_kept = rng.random(self.num_values) * self.spread(scales) < np.abs(values)
        signs = np.where(is_kept, np.sign(values), 0).astype(np.int8)
        return scales.tobytes() + zlib.compress(signs.tobytes())

    def decode(self, payload):
        scales = np.frombuffer(payload, "<f4", count=len(self.layers))
        signs = zlib.decompressobj().decompress(payload[scales.nbytes :], self.num_values)
        return self.spread(scales) * np.frombuffer(signs, np.int8)

    def spread(self, by_layer):
        return by_layer.repeat([layer.stop - layer.start for layer in self.layers])
