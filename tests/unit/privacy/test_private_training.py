"""What a UE under --epsilon sends, whatever its server asks."""

import json
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from support import ROOT
from toy_federation import BUNDLE, FIRST, SIZE, ToyUe, toy_root, toy_rounds

from fedbeam import InputError
from fedbeam.bundle.manifest import Layer
from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part
from fedbeam.federation.client import UeClient
from fedbeam.federation.messages import TrainRequest
from fedbeam.federation.round import score_on_test_rows
from fedbeam.federation.setup import planned_updates
from fedbeam.learning import private_training
from fedbeam.learning.downlink import ModelVersion
from fedbeam.privacy.accounting import epsilon_of, step_cost
from fedbeam.privacy.rules import Rules
from fedbeam.privacy.scores import standard_error
from fedbeam.run.train import plan
from fedbeam.settings.commands import AgentSettings, RunSettings, TrainSettings
from fedbeam.tasks.choose import beam_task, choose_model
from fedbeam.tasks.images import ImageTask
from fedbeam.tuning.hyperparameters import Hyperparameters
from ue_agent.local_data import LocalDataset

VERSION = ModelVersion.whole(FIRST)
NUM_ROWS = 2000


def owners_rules(out, **flags):
    given = {"server": "127.0.0.1:1", "data": ".", "out": out} | flags
    return Rules.of(AgentSettings.parse(given), None)


def private_ue(folder, value=0, num_test_rows=0, **flags):
    """At `FIRST`, each value of a row's gradient is −value²."""
    split = np.repeat([Part.TRAIN, Part.TEST], [NUM_ROWS, num_test_rows])
    columns = {"split": split, "label": np.arange(len(split)) % 4, "rule_1_split": split * 0 + 2}
    values = np.full((len(split), 2, 1, SIZE), value, np.uint8)
    rows = Dataset(kind="image", values=values, source="", columns=columns)
    return UeClient("ue", rows, rules=owners_rules(folder, **{"epsilon": 1} | flags))


def set_up(ue, num_updates=10, bundle=BUNDLE, **settings):
    ue.set_up(bundle.to_bytes(), json.dumps({"bits": 32} | settings), 1, num_updates)
    return ue


def gradient(ue, number=1, local_steps=1, version=VERSION):
    update = ue.train(version, TrainRequest((number,), Hyperparameters(1, local_steps)))
    assert update.loss == update.compute_s == 0
    return np.frombuffer(update.payload, "<f4")


def spent(folder):
    return json.loads((folder / "ledger.json").read_text())["epsilon"]


@pytest.mark.parametrize(
    ("local_steps", "settings"),
    [
        (1, {}),
        (1, {"epsilon": 100}),
        (4, {"batch_size": 1, "clip_norm": 30}),
        (1, {"batch_size": 65536, "clip_norm": 1e-6}),
    ],
)
def test_the_noise_on_the_wire_is_what_epsilon_takes(tmp_path, local_steps, settings):
    """These rows have no gradient, so the updates are pure noise, which can be accounted anew."""
    ue = set_up(private_ue(tmp_path), num_updates=100, **settings)

    updates = np.array([gradient(ue, number, local_steps) for number in range(110)])

    assert not updates[100:].any()
    batch_size, num_steps = ue.trainer.batch_size, local_steps
    noise = updates[:100].std() * batch_size * num_steps**0.5 / settings.get("clip_norm", 1)
    # 1,000 values give their deviation to 2.2%, so the margins are over 6 standard errors.
    chance = batch_size / ue.trainer.num_rows
    assert noise == pytest.approx(ue.trainer._noise, rel=0.15)
    assert epsilon_of(100 * num_steps * step_cost(chance, 1.15 * noise)) <= spent(tmp_path) <= 1


def test_the_mean_update_is_the_clipped_gradient_and_no_seed_repeats_it(tmp_path):
    ues = [private_ue(tmp_path / name, value=9, epsilon=8) for name in "ab"]

    first, second = (gradient(set_up(ue, 1, batch_size=1000, clip_norm=2)) for ue in ues)

    np.testing.assert_allclose(first, -2 / SIZE**0.5, rtol=0.15)
    assert (first != second).any()


def test_a_repeated_request_is_free_but_one_for_another_model_is_charged(tmp_path):
    ue = set_up(private_ue(tmp_path))
    first, after_one = gradient(ue), spent(tmp_path)

    assert (gradient(ue) == first).all()
    assert spent(tmp_path) == after_one
    assert (gradient(ue, version=ModelVersion.whole(FIRST + 1)) != first).any()
    assert spent(tmp_path) > after_one


def test_the_count_is_noised_once_and_a_restart_goes_on_where_it_was(tmp_path):
    counts = [set_up(private_ue(tmp_path / str(n))).status().stats.num_rows for n in range(8)]
    assert 1 < np.std(counts) < 100

    for number in range(3):
        ue = set_up(private_ue(tmp_path), num_updates=2)
        counts[number] = ue.status().stats.num_rows
        assert gradient(ue, number).any() == (number < 2)
    assert len(set(counts[:3])) == 1


@pytest.mark.parametrize(("flags", "num_runs"), [({}, 1), ({"max_epsilon": 2}, 4)])
def test_runs_are_refused_once_max_epsilon_is_spent(tmp_path, flags, num_runs):
    """Costs add in squares: twice the ε pays for about four runs."""
    for _ in range(num_runs):
        ue = set_up(private_ue(tmp_path, **flags), num_updates=1, batch_size=65536)
        gradient(ue)
        ue.evaluate(VERSION, Part.TEST)
        ue.finish(VERSION)

    for settings in ({"batch_size": 65536}, {"seed": 5}):
        with pytest.raises(InputError, match="would pass its --max-epsilon"):
            set_up(private_ue(tmp_path, **flags), num_updates=1, **settings)
    assert spent(tmp_path) == pytest.approx(flags.get("max_epsilon", 1), rel=0.01)


def test_scores_are_given_once_and_a_graph_cannot_mix_the_rows_behind_them(tmp_path):
    header = '<ir_version: 8, opset_import: ["": 18]> g (float[10] theta, float[B, 2, 1, 10] image)'
    body = """=> (float[B, 10] scores) {
        axes = Constant<value_ints = [1, 2]>()  mean = ReduceMean<keepdims = 0>(image, axes)
        count = Shape<end = 1>(image)  size = Cast<to = 1>(count)
        classes = Constant<value_floats = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9.]>()
        gap = Sub(classes, size)  distance = Abs(gap)  scores = Sub(mean, distance) }"""
    # This model predicts the size of its batch. Row by row, that is the label of a quarter.
    graph = onnx.parser.parse_model(header + body).SerializeToString()
    ue = private_ue(tmp_path, num_test_rows=1000, epsilon=8)
    set_up(ue, bundle=replace(BUNDLE, inference_graph=graph))
    before = spent(tmp_path)

    assert not ue.evaluate(VERSION, Part.VALIDATION).sums
    scores = ue.evaluate(VERSION, Part.TEST)

    assert ([*scores.sums], scores.loss) == (["model"], None)
    assert scores.sums["model"].top1 != 250
    assert scores.value("top1") == pytest.approx(0.25, abs=7 * standard_error(8, 1, 1000))
    assert spent(tmp_path) > before
    assert not ue.evaluate(VERSION, Part.TEST).sums


def test_a_row_that_raises_an_error_is_left_out_in_silence(tmp_path, monkeypatch):
    ue = set_up(private_ue(tmp_path, value=9), batch_size=65536)
    ue._rows.values[7] = 1

    def batch(self, rows, rng):
        if (rows.values == 1).any():
            raise IndexError("a row holds 1")
        return {"image": rows.values.astype(np.float32)}

    monkeypatch.setattr(ImageTask, "batch", batch)
    monkeypatch.setattr(private_training, "with_noise", lambda values, _: values)

    total = gradient(ue) * ue.trainer.num_rows
    assert np.linalg.norm(total) == pytest.approx(NUM_ROWS - 1, rel=1e-6)


def test_a_search_gives_each_row_one_entry_of_its_own_whatever_the_model_asks_for(sample):
    given = {"data": sample, "search": True, "use": "position", "position_error_m": 0}
    settings, federation = plan(TrainSettings.parse(given))
    rows, rng = federation.rows.take(slice(0, 4000, 100)), np.random.default_rng(0)
    spec = choose_model(settings, rows.shape)[0]
    task, names = beam_task(spec, settings, None), rng.random((len(rows), 1))

    def predict(inputs):
        """Its state is a row's name and stage. It asks for any number of probes, or none."""
        state = inputs.get("state", np.hstack([names, 0 * names])) + np.array([0, 1])
        return {
            "num_probes": rng.integers(-500, 500, len(state)),
            "sweep": np.zeros(len(state), np.int64),
            "probes": np.full((len(state), spec.most_probes, 64, 2), 0.1),
            "probabilities": np.zeros((len(state), 64), np.float32),
            "next_state": state,
        }

    batch = task.batch_by_row(rows, predict, rng)

    assert {len(values) for values in batch.values()} == {len(rows)}
    name, stage = batch["state"].T
    assert (name == np.where(stage > 0, names[:, 0], 0)).all()
    assert {0, 1, 2} <= set(stage)
    for key in ("beam_db", "beam_db_at_position"):
        assert (batch[key].argmax(axis=1) == task.true_power(rows).argmax(axis=1)).all()


def test_what_cannot_be_protected_is_refused_before_anything_is_spent(tmp_path):
    layers = (Layer(name="theta", shape=(5,)), Layer(name="mean", shape=(5,), scope="statistic"))
    normalised = replace(BUNDLE, manifest=BUNDLE.manifest.model_copy(update={"layers": layers}))

    with pytest.raises(InputError, match="running statistics of batch normalisation"):
        set_up(private_ue(tmp_path), bundle=normalised)
    with pytest.raises(InputError, match="a server that says how long its run is"):
        set_up(private_ue(tmp_path), num_updates=0)
    with pytest.raises(InputError, match="needs --out for a ledger"):
        set_up(ToyUe(0, rules=owners_rules(None)), epsilon=1)
    with pytest.raises(InputError, match="--epsilon needs --out"):
        owners_rules(None, epsilon=1)
    with pytest.raises(InputError, match="--max-epsilon needs an --epsilon"):
        owners_rules(tmp_path, epsilon=2, max_epsilon=1)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("team_size", [None, 3])
@pytest.mark.parametrize("groups", [None, [(0, 1, 2), (3, 4, 5)]])
def test_the_root_learns_of_each_ues_own_epsilon_and_plans_for_its_edges(
    tmp_path, groups, team_size
):
    rules = [owners_rules(tmp_path / str(n), epsilon=2 + n) for n in range(6)]
    ues = [ToyUe(number, rules=own) for number, own in enumerate(rules)]
    tiers = {"edge_rounds": 2} if groups else {}
    root = toy_root(ues, groups, epsilon=5, team_size=team_size, eval_every=1, rounds=3, **tiers)

    *_, last = toy_rounds(root)
    test = score_on_test_rows(root, last.progress)

    assert (root.clients.stats().num_private, root.clients.stats().epsilon) == (6, 5)
    assert (last.loss, last.validation.sums, [*test.sums]) == (None, {}, ["model"])
    assert root.clients.counts.num_rejected == 0
    for number, own in enumerate(rules):
        assert 0.7 < own.ledger.epsilon() / min(5, 2 + number) <= 1
        (run,) = json.loads(own.ledger.path.read_text())["runs"].values()
        assert run["num_left"] == {"update": 0, "scores": 0}


def test_a_log_may_not_announce_just_the_beams_that_it_has_heard(tmp_path):
    log = ROOT / "tests/unit/data/reading/cases/long-format-log/in.csv"
    given = {"server": "127.0.0.1:1", "data": log, "out": tmp_path, "epsilon": 1}

    with pytest.raises(InputError, match="list all the beams with --beam-names"):
        LocalDataset("ue", AgentSettings.parse(given))
    names = ",".join(map(str, range(20)))
    rows = LocalDataset("ue", AgentSettings.parse(given | {"beam_names": names})).rows
    assert len(rows.shape.beam_names) == 20


def test_ues_that_take_part_in_few_rounds_plan_for_few():
    def planned(**settings):
        return planned_updates(RunSettings.parse({"rounds": 1000, "ues": 100} | settings))

    assert planned() == planned(participants=10, asynchronous=True) == 1000
    assert planned(participants=10) == 130
    assert planned(participants=7, team_size=5) == 130
