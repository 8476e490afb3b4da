"""Checkpoints, and the state that a run needs in order to go on exactly as it would have."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_federation import BUNDLE, toy_root, toy_ues

from fedbeam import InputError, Strategy, UpdateTransform, plugins
from fedbeam.learning.state import pack_state, unpack_state
from fedbeam.run import checkpoint
from fedbeam.run.folder import RunFolder
from fedbeam.run.root import run_root

TWO_EDGES = [[0, 1, 2], [3, 4, 5]]


class Crash(BaseException):
    pass


class LongestUnseen(Strategy):
    """Has a state in each of its three steps, and changes it in place."""

    def __init__(self):
        self.seen_at, self.total = {}, np.zeros(10, np.float32)

    def select(self, clients, count, round):
        return sorted(clients, key=lambda client: self.seen_at.get(client.name, ()))

    def aggregate(self, updates, round):
        self.seen_at |= {update.name: round.key for update in updates}
        return super().aggregate(updates, round)

    def apply(self, parameters, change, round):
        self.total += change
        parameters -= change + 0.01 * self.total
        return parameters


class Smoothed(UpdateTransform):
    mean = 0.0

    def transform(self, update, turn):
        self.mean = 0.5 * self.mean + 0.5 * update
        return self.mean


def run(folder, groups=None, prepare=lambda ues: None, on_round=lambda line, root: None, **values):
    """Run or resume with new UEs and edges, which have only what is on the disk."""
    ues = toy_ues(6, folder / "ues")
    prepare(ues)
    root, run_folder = toy_root(ues, groups, **{"rounds": 40} | values), RunFolder(folder, 0)
    root.ues = ues
    folder.mkdir(exist_ok=True)
    if not run_folder.is_laid_out:
        run_folder.lay_out(root.settings, BUNDLE)
    return run_root(root, run_folder, "", lambda line, _: on_round(line, root))


def crash_after(number):
    def on_round(line, root):
        if line["round"] == number:
            raise Crash

    return on_round


def one_spike(ues):
    """Only a server that remembers the first rounds' large norms lets this gradient pass."""

    def spoil(update, ue=ues[0]):
        factor = np.float32(15 if ue.turns[-1][0] == 35 else 1)
        return replace(update, payload=(factor * np.frombuffer(update.payload, "<f4")).tobytes())

    ues[0].spoil = spoil


@pytest.mark.parametrize("groups", [None, TWO_EDGES], ids=["flat", "edges"])
@pytest.mark.parametrize(
    "how",
    [
        {"prepare": one_spike},
        {"strategy": "paper", "schedule": "turns", "participants": 4, "momentum": 0.5},
        {"strategy": "fedadam"},
        {"strategy": "scaffold", "local_steps": 2, "participants": 3, "spares": 1},
        {"bits": 1, "keep": 0.3, "participants": 4},
        {"strategy": "LongestUnseen", "transforms": "Smoothed", "participants": 3},
    ],
    ids=["usual norm", "turns", "fedadam", "scaffold", "error feedback", "own"],
)
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, groups, how):
    plugins.register(LongestUnseen)
    plugins.register(Smoothed)
    unbroken = run(tmp_path / "unbroken", groups, **how)

    with pytest.raises(Crash):
        run(tmp_path / "broken", groups, on_round=crash_after(33), **how)
    resumed_at = checkpoint.load_latest(tmp_path / "broken" / "checkpoints").progress.history
    resumed = run(tmp_path / "broken", groups, **how)

    assert 20 < resumed_at.num_rounds <= 33
    for key in ("parameters_sha256", "bounded"):
        assert resumed[key] == unbroken[key]


def test_the_good_checkpoint_outlives_the_save_after_a_damaged_one(tmp_path):
    with pytest.raises(Crash):
        run(tmp_path, on_round=crash_after(15))
    damaged, good = checkpoint.stored(tmp_path / "checkpoints")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    # As when rounds were slow before the crash: the next save comes after the damaged one's round.
    damaged = damaged.rename(good.with_name(f"round-{int(good.stem[6:]):010d}x.npz"))

    with pytest.raises(Crash):
        run(tmp_path, on_round=crash_after(int(good.stem[6:]) + 1))

    assert checkpoint.stored(tmp_path / "checkpoints")[1:] == [good]


@pytest.mark.parametrize("groups", [None, TWO_EDGES], ids=["flat", "edges"])
def test_the_summary_names_the_ues_that_the_test_scores_leave_out(tmp_path, groups):
    def lose_two(line, root):
        for network in [edge.network for edge in root.edges] or [root.network]:
            for ue in (root.ues[1], root.ues[4]) if line["round"] == 3 else ():
                network.cut(ue)

    summary, whole = run(tmp_path / "a", groups, on_round=lose_two), run(tmp_path / "b", groups)

    assert (summary["missing_ues"], summary["num_missing_ues"]) == (["ue1", "ue4"], 2)
    assert (whole["missing_ues"], whole["num_missing_ues"]) == ([], 0)


def test_the_ues_of_a_lost_edge_are_named_even_after_a_restart(tmp_path):
    with pytest.raises(Crash):
        run(tmp_path, TWO_EDGES, on_round=crash_after(5))

    summary = run(tmp_path, TWO_EDGES[:1], edges=2)

    assert summary["missing_ues"] == ["ue3", "ue4", "ue5"]


_KEYS = st.text() | st.integers(-(2**63), 2**63) | st.tuples(st.integers(0, 9), st.text())
_STATES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.binary() | _KEYS | st.sets(_KEYS),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(_KEYS, inner),
    max_leaves=8,
)


@given(_STATES)
def test_a_state_comes_back_as_it_was(state):
    assert unpack_state(pack_state(state)) == state


def test_numpy_values_keep_their_types():
    array, scalar = unpack_state(pack_state([np.float32([[1, 2]]), np.float32(0.1)]))

    assert (array.dtype, array.tolist(), array.flags.writeable) == (np.float32, [[1, 2]], True)
    assert (type(scalar), scalar) == (np.float32, np.float32(0.1))


def test_what_a_checkpoint_cannot_hold_is_named():
    with pytest.raises(InputError, match="holds a Generator, which a checkpoint cannot store"):
        pack_state({"rng": np.random.default_rng()})
