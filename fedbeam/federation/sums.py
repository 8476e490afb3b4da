"""What each reply of a team's member adds to the team's sum, and how that is laid out in bytes.

A masked reply is a zero of 32 bits, some numbers in fixed point of 64 bits, and any codes of the
additive codec. The zero adds up to zero only if the members' masks have cancelled.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedbeam.data.split import Part
from fedbeam.errors import FedbeamError
from fedbeam.learning.codecs import NotFiniteError
from fedbeam.learning.codecs.additive import AdditiveCodec
from fedbeam.learning.codecs.packing import pack, unpack
from fedbeam.learning.metrics import Metrics
from fedbeam.learning.model import Model
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.tasks.metrics import MetricSums
from fedbeam.tasks.task import Task
from fedbeam.tuning.pricing import Compression

_UNIT = 2.0**-20
# A team of a hundred can add up numbers of this size.
_LARGEST = 2.0**36
_LARGEST_LOSS = 1e6
# The `bits` and `keep` that spend about 8, 4, 2 and 1 bits on each of the model's values.
# With half a bit, the default model took so many more rounds that nothing was saved.
_TUNED_COMPRESSIONS = (8, 1.0), (4, 1.0), (1, 0.5), (1, 0.2)


def summable_loss(loss: float) -> float:
    """Return asinh(loss). One member's huge loss then does not pass for a run that has diverged."""
    return math.asinh(min(max(loss, -_LARGEST_LOSS), _LARGEST_LOSS))


def mean_loss(total: float, num_members: int) -> float:
    """Undo `summable_loss` for the mean. It is near the geometric mean of losses above 1."""
    return math.sinh(min(max(total / num_members, -50), 50))


class SumLayout(NamedTuple):
    """The form of one sum: how many numbers it has, and the codec of its codes, if any."""

    num_numbers: int
    codec: AdditiveCodec | None = None

    def integers(self, numbers: Sequence[float] | FloatArray, codes: Array | None) -> list[Array]:
        """Return a member's part as arrays of unsigned integers, ready to be masked."""
        exact = np.asarray(numbers, dtype=np.float64)
        if not np.abs(exact).max() < _LARGEST:
            raise NotFiniteError
        fixed_point = np.rint(exact / _UNIT).astype("<i8").view("<u8")
        return [np.zeros(1, "<u4"), fixed_point, *([] if codes is None else [codes.copy()])]

    def pack(self, integers: list[Array]) -> bytes:
        if self.codec is None or self.codec.bits == 32:
            return b"".join(array.data for array in integers)
        zero, numbers, codes = integers
        codes &= 2**self.codec.bits - 1
        return b"".join([zero.data, numbers.data, pack(codes, self.codec.bits)])

    @property
    def num_bytes(self) -> int:
        codec = self.codec
        return 4 + 8 * self.num_numbers + (codec.num_codes * codec.bits // 8 if codec else 0)

    def add_up(self, payloads: Sequence[bytes]) -> tuple[FloatArray, Array] | None:
        """Return the sum's numbers and codes, or None if the masks have not cancelled."""
        if sum(int.from_bytes(payload[:4], "little") for payload in payloads) % 2**32:
            return None
        parts = np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), -1)
        start = 4 + 8 * self.num_numbers
        numbers, packed = parts[:, 4:start].view("<i8").sum(axis=0) * _UNIT, parts[:, start:]
        if self.codec is None or self.codec.bits == 32:
            return numbers, packed.view("<u4").sum(axis=0, dtype=np.uint32)
        count, bits = self.codec.num_codes, self.codec.bits
        return numbers, np.asarray(sum(unpack(each.data, count, bits) for each in packed))


def compressions_on_offer(model: Model) -> tuple[Compression, ...]:
    """Return those that a tuner may choose from, the run's own first. Only masked sums have any."""
    settings = model.settings
    if not (settings.tune_compression and settings.team_size):
        return ()
    offered = []
    for bits, keep in dict.fromkeys([(settings.bits, settings.keep), *_TUNED_COMPRESSIONS]):
        plan = model.sum_plan(bits, keep)
        num_bytes = (
            SumLayout(2 + model.num_statistics).num_bytes + sum(plan.counts) * plan.bits // 8
        )
        offered.append(Compression(bits, keep, num_bytes))
    return tuple(offered)


class ScoreLayout:
    """Lays scores out as numbers. Every member sends every method, with zeros if it has no rows.

    First come the UEs that have rows, and their loss. Each method then has its rows and its sums.
    """

    def __init__(self, task: Task, part: Part) -> None:
        self._is_test = part == Part.TEST
        self._names, self._width = task.score_names(self._is_test), 1 + task.num_sums
        self.size = 2 + len(self._names) * self._width

    def numbers(self, metrics: Metrics) -> FloatArray:
        if unknown := metrics.sums.keys() - self._names:
            raise FedbeamError(f"The task has not announced its scores of {min(unknown)}.")
        table = np.zeros((len(self._names), self._width))
        for row, name in zip(table, self._names, strict=True):
            if sums := metrics.sums.get(name):
                row[:] = sums.num_rows, *sums.totals()
        head = metrics.num_ues, summable_loss(np.nan_to_num(metrics.loss or 0, nan=np.inf))
        return np.concatenate([head, np.nan_to_num(table.ravel())])

    def metrics(self, numbers: FloatArray, members: Sequence[str]) -> Metrics:
        rows = zip(self._names, numbers[2:].reshape(-1, self._width).tolist(), strict=True)
        sums = {name: MetricSums.of(round(row[0]), row[1:]) for name, row in sorted(rows) if row[0]}
        loss = mean_loss(numbers[1], len(members)) if self._is_test else None
        return Metrics(sums, round(numbers[0]), loss, tuple(members))
