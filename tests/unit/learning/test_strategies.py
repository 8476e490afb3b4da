"""Each built-in strategy, beside its equations written out on models."""

import numpy as np
import pytest
from toy_federation import FIRST, toy_root, toy_rounds, toy_settings, toy_ues, trained

from fedbeam import InputError, Strategy, plugins

RATE, STEPS, ROUNDS = 0.05, 3, 6
# The engine computes in float32, on values of up to 8.
CLOSE = {"atol": 2e-5, "rtol": 0}


def local_model(ue, theta, correction=lambda local: 0):
    local = theta
    for _ in range(STEPS):
        local = local - RATE * (ue.gradient(local) + correction(local))
    return local


def by_rows(ues, values):
    return np.average(values, axis=0, weights=[ue.num_rows for ue in ues])


def cohort(ues, number):
    return [ue for ue in ues if (number,) in ue.turns]


def test_the_papers_rule():
    ues = toy_ues(3)
    result = trained(ues, strategy="paper", momentum=0.8)

    theta = before = FIRST
    for _ in range(ROUNDS):
        gradient = by_rows(ues, [ue.gradient(theta) for ue in ues])
        theta, before = theta - RATE * gradient + 0.8 * (theta - before), theta
    np.testing.assert_allclose(result.progress.master_weights, theta, **CLOSE)


@pytest.mark.parametrize(("strategy", "mu"), [("fedavg", 0), ("fedprox", 0.01), ("FedProx", 2)])
def test_fedavg_and_fedprox(strategy, mu):
    ues, options = toy_ues(4), {"mu": mu} if mu == 2 else {}
    result = trained(ues, strategy=strategy, local_steps=STEPS, participants=2, options=options)

    theta = FIRST
    for number in range(1, ROUNDS + 1):
        chosen, pull = cohort(ues, number), lambda local, start=theta: mu * (local - start)
        theta = by_rows(chosen, [local_model(ue, theta, pull) for ue in chosen])
    np.testing.assert_allclose(result.progress.master_weights, theta, **CLOSE)


def test_fedadam():
    ues = toy_ues(3)
    result = trained(ues, strategy="fedadam", local_steps=STEPS, rate=0.3, options="tau=0.01")

    theta, mean, square = FIRST, 0, 0.01**2
    for _ in range(ROUNDS):
        delta = by_rows(ues, [local_model(ue, theta) for ue in ues]) - theta
        mean, square = 0.9 * mean + 0.1 * delta, 0.99 * square + 0.01 * delta**2
        theta = theta + 0.3 * mean / (np.sqrt(square) + 0.01)
    np.testing.assert_allclose(result.progress.master_weights, theta, **CLOSE)


def test_fedbuff():
    ues = toy_ues(3)
    for ue, delay_s in zip(ues, (0.10, 0.27, 0.44), strict=True):
        ue.delay_s = delay_s
    root = toy_root(ues, strategy="fedbuff", local_steps=STEPS, participants=2, rounds=10)
    result = list(toy_rounds(root))[-1]

    # Every UE starts anew as soon as it has delivered, on the model of that moment.
    models, buffer, most_stale = [FIRST], [], 0
    working = {ue: (ue.delay_s, 0) for ue in ues}
    while len(models) <= 10:
        ue = min(working, key=working.get)
        now, version = working[ue]
        staleness = len(models) - 1 - version
        most_stale = max(most_stale, staleness)
        buffer.append((local_model(ue, models[version]) - models[version]) / np.sqrt(1 + staleness))
        if len(buffer) == 2:
            models, buffer = [*models, models[-1] + np.mean(buffer, axis=0)], []
        working[ue] = now + ue.delay_s, len(models) - 1
    assert most_stale >= 2
    np.testing.assert_allclose(result.progress.master_weights, models[-1], **CLOSE)


def test_scaffold():
    ues = toy_ues(4)
    result = trained(ues, strategy="scaffold", local_steps=STEPS, participants=2)

    theta, variates = FIRST, dict.fromkeys(ues, FIRST)
    for number in range(1, ROUNDS + 1):
        c, models = by_rows(ues, list(variates.values())), []
        for ue in cohort(ues, number):
            models.append(local_model(ue, theta, lambda _, shift=c - variates[ue]: shift))
            variates[ue] = variates[ue] - c + (theta - models[-1]) / (STEPS * RATE)
        theta = by_rows(cohort(ues, number), models)
    np.testing.assert_allclose(result.progress.master_weights, theta, **CLOSE)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"bits": 4},
        {"participants": 2, "spares": 1},
        {"groups": [[0, 1], [2, 3]], "edge_rounds": 2, "local_steps": 4},
    ],
    ids=["plain", "quantized", "unused updates", "edges"],
)
def test_scaffold_reaches_the_optimum_from_which_fedavg_drifts(how):
    ues = toy_ues(4)
    weighted_centres = by_rows(ues, [ue.curvature * ue.centre for ue in ues])
    optimum = weighted_centres / by_rows(ues, [ue.curvature for ue in ues])

    def distance(strategy):
        result = trained(toy_ues(4), strategy=strategy, **{"rounds": 80, "local_steps": 8} | how)
        return np.abs(result.progress.master_weights - optimum).max()

    assert distance("scaffold") < 0.01
    assert distance("fedavg") > 0.1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"strategy": "fedavg", "server_optimizer": "adam"}, "needs --server-optimizer sgd"),
        ({"strategy": "fedporx"}, "Did you mean 'fedprox'"),
        ({"strategy": "fedprox", "options": "nu=1"}, "sets 'nu', .* take mu"),
        ({"options": "mu"}, "should be like mu=0.1"),
        ({"strategy": "mine.py"}, "FILE.py:NAME"),
        ({"codec": "absent.py:Mine"}, "absent.py does not exist"),
    ],
)
def test_wrong_settings_are_named(values, message):
    with pytest.raises(InputError, match=message):
        toy_settings(**values)


def test_a_strategy_may_select_fewer_than_k():
    class OnlyTheLargest(Strategy):
        def select(self, clients, count, round):
            return [max(clients, key=lambda client: client.num_rows)]

    ues = toy_ues(4)
    trained(ues, strategy=plugins.register(OnlyTheLargest))

    assert [len(ue.turns) for ue in ues] == [0, 0, 0, ROUNDS]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"select": lambda self, clients, count, round: ["ue0"]}, "select must return some of"),
        ({"select": lambda self, clients, count, round: clients * 2}, "each once"),
        ({"aggregate": lambda self, updates, round: None}, r"aggregate must .* \(10,\), not None"),
        ({"apply": lambda self, theta, change, round: theta[:3]}, r"not shape \(3,\)"),
    ],
)
def test_a_strategys_mistakes_are_named(methods, message):
    with pytest.raises(InputError, match=message):
        trained(toy_ues(2), strategy=plugins.register(type("Mistaken", (Strategy,), methods)))
