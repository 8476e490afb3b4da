import numpy as np
import pytest

from fedbeam.learning.codecs import make_codec
from fedbeam.learning.transforms import ErrorFeedback, TransformHistory, Turn


class Sender:
    """A UE with error feedback, whose gradient depends only on the round."""

    def __init__(self, codec, folder=None, run="run"):
        self.codec, self.feedback = codec, ErrorFeedback()
        self.history = TransformHistory([self.feedback], "a/b", folder, run)

    def send(self, number, gradient=None, unused_since=()):
        rng = np.random.default_rng(number)
        if gradient is None:
            gradient = rng.standard_normal(self.codec.num_values, dtype=np.float32)
        self.history.begin((number,), unused_since)
        turn = Turn((number,), 1, gradient, None, rng)
        payload = self.codec.encode(self.feedback.transform(gradient, turn), rng)
        self.feedback.sent(self.codec.decode(payload), turn)
        return payload


SPARSE = make_codec([100], 1, 0.1)


def test_what_an_update_leaves_out_comes_with_later_ones():
    gradient, ue = np.float32([1, 0.5, 0.4, 0.3]), Sender(make_codec([4], 32, 0.25))

    sent = sum(ue.codec.decode(ue.send(number, gradient)) for number in range(1, 101))

    assert (sent > 0.6 * 100 * gradient).all()
    assert (sent <= 100 * gradient).all()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_repeated_round_starts_from_the_saved_state(tmp_path, restarts):
    ue, payloads = Sender(SPARSE, tmp_path), {}
    for number in range(1, 12):
        payloads[number] = ue.send(number)
        if number in (4, 8):
            ue.history.save()

    if restarts:
        ue = Sender(SPARSE, tmp_path)

    for number in (9, 10, 10, 5, 6, 1):
        assert ue.send(number) == payloads[number]
    assert Sender(SPARSE, tmp_path, "another run").send(9) != payloads[9]


def test_updates_that_the_server_did_not_use_leave_no_trace():
    late, absent = Sender(SPARSE), Sender(SPARSE)
    for ue in (late, absent):
        ue.send(1)

    late.send(2)
    late.send(3, unused_since=(2,))

    assert late.send(4, unused_since=(2,)) == absent.send(4, unused_since=(2,))


def test_a_damaged_file_costs_only_the_state(tmp_path, caplog):
    (tmp_path / "a%2Fb.remainder.npz").write_bytes(b"PK\x03\x04 and no more")

    assert Sender(SPARSE, tmp_path).send(9) == Sender(SPARSE).send(9)
    assert "is damaged" in caplog.text
