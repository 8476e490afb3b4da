"""The protocol page's own decoder, which follows its words, against the real codecs."""

import numpy as np
import pytest
from manual_pages import Page

from fedbeam.learning.codecs import make_codec
from fedbeam.learning.codecs.packing import pack

# The last layer's largest values are at its end, so that a gap's high part passes 255.
SIZES = [1, 37, 1000, 100_003]


@pytest.mark.parametrize("keep", [1, 0.9, 0.05, 0.001])
@pytest.mark.parametrize("bits", [*range(1, 9), 32])
def test_the_page_decodes_every_payload_to_the_bit(bits, keep):
    (source,) = [b.text for b in Page("docs/protocol.md").blocks if b.file_name == "payloads.py"]
    exec(source, page := {})
    rng, codec = np.random.default_rng(0), make_codec(SIZES, bits, keep)
    values = rng.standard_normal(sum(SIZES), dtype=np.float32)
    values[-10_000:] *= 1000

    payload = codec.encode(values, rng)

    assert page["decode"](payload, SIZES, bits, keep).tobytes() == codec.decode(payload).tobytes()


def test_the_pages_packed_bytes_are_the_real_ones():
    packed = pack(np.array([1, 2, 3], dtype=np.uint8), 4).hex(" ")

    assert f"codes 1, 2, 3 are the bytes `{packed}`" in Page("docs/protocol.md").text
