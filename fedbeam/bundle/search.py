"""The loop that runs a search: it measures what the model asks for, until it asks for no more.

The model holds the whole policy. Prediction, scoring and the making of training batches all run it
through `run_search`. docs/model-file.md lists its inputs and outputs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, FloatArray, IntArray

Predict = Callable[[Mapping[str, Array]], Mapping[str, Array]]
"""A model, from its inputs to its outputs, all by name and with a batch axis first."""
Measure = Callable[[IntArray, Array], FloatArray]
"""From the numbers of some rows and what each asks for, to the powers in dB, [num_rows, k].

A row asks for beams of the codebook, integers [num_rows, k], or for probes, complex
[num_rows, k, num_antennas].
"""
OnCall = Callable[[IntArray, Mapping[str, Array]], None]
"""Is given the numbers of the rows in each call of the model, and that call's inputs."""

BLANK_INPUTS = ("power_db", "state", "history")
"""The inputs of a search that are zeros until there is something to put in them."""
# A model that has diverged might never stop.
_MAX_STAGES = 64
_MAX_POWER_DB = 1e4


@dataclass(frozen=True)
class SearchResult:
    """What a search has found.

    Attributes:
        beam: its number in the codebook, or −1 if nothing was heard and nothing else is known.
        power_db: the power predicted for that beam, at the offset of the measured powers.
        expected_loss_db: how far below the best beam the model expects it to be.
        num_stages: how often `measure` was called.
        probabilities: [num_beams], for each beam, that it is the best one.
        history: what the model wants to remember for the next step of the drive, if anything.
        audit_loss_db: after an audit, how far below the sweep's strongest beam the model's was.
    """

    beam: int
    power_db: float
    expected_loss_db: float
    num_measurements: int
    num_stages: int
    probabilities: FloatArray
    history: FloatArray | None = None
    audit_loss_db: float | None = None

    @classmethod
    def of(cls, found: Mapping[str, Array]) -> Self:
        """Return the first row of what `run_search` has found."""
        names = ("beam", "beam_power_db", "expected_loss_db", "num_measurements", "num_stages")
        beam, power_db, loss_db, measurements, stages = (found[name].item(0) for name in names)
        history = found["next_history"][0] if "next_history" in found else None
        return cls(
            beam, power_db, loss_db, measurements, stages, found["probabilities"][0], history
        )

    def audited(self, sweep_db: FloatArray) -> Self:
        """Return the result after a sweep of all beams, which is counted, and decides the beam."""
        best_db = float(sweep_db.max())
        is_heard = best_db > -np.inf
        own_db = float(sweep_db[self.beam]) if self.beam >= 0 else -np.inf
        return replace(
            self,
            beam=int(sweep_db.argmax()) if is_heard else -1,
            power_db=best_db,
            num_measurements=self.num_measurements + len(sweep_db),
            num_stages=self.num_stages + 1,
            audit_loss_db=best_db - own_db if is_heard else 0.0,
        )


def checked_powers(returned: object, count: int) -> FloatArray:
    """Return what an app's `measure` has returned as float32 [count], with −inf for NaN."""
    try:
        powers = np.asarray(returned)
    except ValueError:
        powers = np.asarray(None)
    if powers.dtype.kind not in "fiu" or powers.size != count or (powers > _MAX_POWER_DB).any():
        raise InputError(
            f"measure should return {count} real powers in dB, one for each beam that it is given, "
            f"with -inf where not heard; got {returned!r:.120}."
        )
    return np.asarray(np.fmax(powers.reshape(count), -np.inf), dtype=np.float32)


def run_search(
    predict: Predict,
    measure: Measure,
    known: Mapping[str, Array],
    next_rows: IntArray | None = None,
    on_call: OnCall | None = None,
) -> dict[str, Array]:
    """Search for the beam of each row.

    Args:
        known: each row's inputs that stay the same through its search: `accept_db`, and any of
            `position` and `history`.
        next_rows: each row's successor in its drive, or −1. With it, each row is given the history
            that the row before has left.

    Returns:
        For each row the outputs of the model's last call, `num_measurements` and `num_stages`.
    """
    num_rows, found = len(known["accept_db"]), dict[str, Array]()
    following = np.full(num_rows, -1) if next_rows is None else next_rows
    rows, history = np.setdiff1d(np.arange(num_rows), following), dict[str, Array]()
    while len(rows) or not found:
        inputs = {name: values[rows] for name, values in known.items()} | history
        _search_rows(predict, measure, rows, inputs, on_call, found, num_rows)
        rows = rows[following[rows] >= 0]
        history = {"history": found["next_history"][rows]} if "next_history" in found else {}
        rows = following[rows]
    return found


def _search_rows(
    predict: Predict,
    measure: Measure,
    rows: IntArray,
    inputs: dict[str, Array],
    on_call: OnCall | None,
    found: dict[str, Array],
    num_rows: int,
) -> None:
    """Search these rows side by side, and put each into `found` when it stops."""
    spent = np.zeros(len(rows), dtype=np.int64)
    for stage in range(_MAX_STAGES + 1):
        outputs = predict(inputs)
        if stage == 0:
            inputs = _blank_inputs(outputs) | inputs
        if on_call:
            on_call(rows, inputs)
        counts = outputs["num_probes"] * (stage < _MAX_STAGES)
        goes_on = counts > 0
        if not goes_on.all() or not len(rows):
            final = {name: outputs[name] for name in outputs.keys() - {"probes", "next_state"}}
            final |= {"num_measurements": spent, "num_stages": np.full(len(rows), stage)}
            for name, values in final.items():
                if name not in found:
                    found[name] = np.zeros((num_rows, *values.shape[1:]), values.dtype)
                found[name][rows[~goes_on]] = values[~goes_on]
        if not goes_on.any():
            return
        inputs = inputs | {
            "power_db": _answers(measure, rows, outputs),
            "state": outputs["next_state"],
        }
        spent = spent + counts
        if not goes_on.all():
            inputs = {name: values[goes_on] for name, values in inputs.items()}
            rows, spent = rows[goes_on], spent[goes_on]


def _blank_inputs(outputs: Mapping[str, Array]) -> dict[str, Array]:
    like = zip(BLANK_INPUTS, ("probabilities", "next_state", "next_history"), strict=True)
    return {name: np.zeros_like(outputs[output]) for name, output in like if output in outputs}


def _answers(measure: Measure, rows: IntArray, outputs: Mapping[str, Array]) -> FloatArray:
    """Measure each row's request. The powers come first in a row as wide as the codebook."""
    counts, power_db = outputs["num_probes"], np.full_like(outputs["probabilities"], -np.inf)
    if counts.max() > power_db.shape[1]:
        raise InputError("The model asks for more measurements at once than there are beams.")
    # Rows that ask for equally many of one kind are measured together. A sweep is marked by −1.
    kinds = np.where(outputs["sweep"], -1, counts) if "sweep" in outputs else counts
    for kind in sorted(set(kinds[counts > 0].tolist())):
        asking = np.flatnonzero((kinds == kind) & (counts > 0))
        if kind < 0:
            request: Array = np.tile(np.arange(power_db.shape[1]), (len(asking), 1))
        elif "probes" in outputs:
            request = outputs["probes"][asking, :kind].view(np.complex64)[..., 0]
        else:
            request = outputs["probe_beams"][asking, :kind]
        power_db[asking, : request.shape[1]] = measure(rows[asking], request)
    return power_db
