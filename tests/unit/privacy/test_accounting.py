"""The accountant, the noise, and the ledger."""

import math
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from fedbeam.errors import InputError
from fedbeam.privacy.accounting import Budget, epsilon_of, step_cost
from fedbeam.privacy.ledger import Ledger
from fedbeam.privacy.noise import poisson_sample, with_noise

# From the RdpAccountant of dp-accounting 0.7.0, at our orders and δ = 1e-5. It pins a
# typing-extensions that pydantic cannot use, so it cannot be installed beside fedbeam.
DP_ACCOUNTING = [
    (0.04, 2.0, 100, 0.9610843016819631),
    (0.04, 0.7, 100, 7.714098627431779),
    (0.16, 7.0, 100, 0.9473620741701132),
    (0.001, 1.1, 10_000, 0.6321381775209215),
    (1.0, 30.0, 50, 0.9497375834966014),
    (0.5, 60.0, 600, 0.8127536752903674),
]
NO_COUNT = 100, 0 * step_cost(1.0, 1.0)


@pytest.mark.parametrize(("chance", "noise", "num_steps", "expected"), DP_ACCOUNTING)
def test_epsilon_matches_dp_accounting(chance, noise, num_steps, expected):
    assert epsilon_of(num_steps * step_cost(chance, noise)) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("epsilon", [0.05, 1, 8, 100])
@pytest.mark.parametrize("chance", [1e-4, 0.04, 1.0])
@pytest.mark.parametrize("num_steps", [1, 100, 10**6, 10**15])
def test_the_noise_is_enough_for_the_planned_steps(epsilon, chance, num_steps):
    budget = Budget(epsilon)

    noise = budget.noise_for(1 / num_steps, chance)

    spent = num_steps * step_cost(chance, noise)
    assert budget.covers(spent)
    assert epsilon_of(spent) <= epsilon
    if num_steps <= 100:
        assert not budget.covers(num_steps * step_cost(chance, 0.999 * noise))


def test_noise_is_gaussian_and_lies_on_a_grid_that_hides_the_values_last_bits():
    values = np.full(200_001, math.pi)

    noised = with_noise(values, 2.0)

    assert (noised * 8 == np.rint(noised * 8)).all()
    assert not np.signbit(noised[noised == 0]).any()
    # A sound sampler misses each of these bounds with a chance below 1e-12.
    edges = (np.arange(-50, 100) + 0.5) / 8
    shares = np.searchsorted(np.sort(noised), edges) / len(noised)
    assert np.abs(shares - stats.norm.cdf(edges, math.pi, 2.0)).max() < 0.009
    centred = noised - math.pi
    by_lag = np.fft.irfft(np.abs(np.fft.rfft(centred, 2**19)) ** 2)[: len(noised)]
    assert np.abs(by_lag[1:]).max() < 0.025 * by_lag[0]
    assert (noised != with_noise(values, 2.0)).mean() > 0.9


def test_each_row_is_sampled_on_its_own():
    rows = np.arange(100, 200)

    samples = [poisson_sample(rows, 0.3) for _ in range(2000)]

    # The bounds are over 7 standard errors. A sample of a fixed size would have no variance.
    assert np.abs(np.bincount(np.concatenate(samples))[100:] / 2000 - 0.3).max() < 0.08
    assert np.var([len(sample) for sample in samples]) == pytest.approx(21, rel=0.25)
    assert all(len(set(sample)) == len(sample) for sample in samples)


def test_a_run_gets_its_planned_releases_and_no_more(tmp_path):
    ledger, cost = Ledger(tmp_path / "ledger.json"), step_cost(0.04, 2.0)
    ledger.open_run("run", Budget(1), 3, lambda share: NO_COUNT)

    granted = [Ledger(ledger.path).charge("run", "update", cost) for _ in range(5)]

    assert granted == [True] * 3 + [False] * 2
    assert ledger.epsilon() == pytest.approx(epsilon_of(3 * cost))
    assert ledger.open_run("run", Budget(1), 3, lambda share: (7, cost)).num_rows == 100
    assert not ledger.charge("run", "update", cost)


def test_the_limit_holds_across_runs_and_refuses_the_step_that_would_pass_it(tmp_path):
    ledger, tenth = Ledger(tmp_path / "ledger.json", Budget(1)), Budget(1).whole / 10
    for run in "ab":
        assert ledger.open_run(run, Budget(1), 10, lambda share: NO_COUNT).share == 1
    for run in "abab":
        ledger.charge(run, "update", tenth)

    assert ledger.open_run("c", Budget(1), 10, lambda share: NO_COUNT).share == pytest.approx(0.6)
    for run in "abcabc":
        ledger.charge(run, "update", tenth)
    with pytest.raises(InputError, match="another answer would pass its --max-epsilon of 1"):
        ledger.charge("a", "update", tenth)
    with pytest.raises(InputError, match="has spent ε = 1, so a run at ε = 1 would pass"):
        ledger.open_run("d", Budget(1), 10, lambda share: NO_COUNT)


@pytest.mark.parametrize("content", ["", "{", '{"cost": [0]}', '{"format_version": 2}'])
def test_a_damaged_ledger_is_never_taken_for_an_empty_one(tmp_path, content):
    (path := tmp_path / "ledger.json").write_text(content)

    with pytest.raises(InputError, match="is damaged"):
        Ledger(path).open_run("run", Budget(1), 1, lambda share: NO_COUNT)


CHARGING = """
import pathlib, sys
from fedbeam.privacy.accounting import step_cost
from fedbeam.privacy.ledger import Ledger
ledger = Ledger(pathlib.Path(sys.argv[1]))
print(flush=True)
sys.stdin.read()
while ledger.charge("run", "update", step_cost(0.04, 2.0)):
    print(flush=True)
"""


def test_the_ledger_survives_kill_9_of_two_processes_that_share_it(tmp_path):
    ledger, cost = Ledger(tmp_path / "ledger.json"), step_cost(0.04, 2.0)
    ledger.open_run("run", Budget(1), 10**6, lambda share: NO_COUNT)
    command = [sys.executable, "-c", CHARGING, ledger.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        for process in (first, second):
            process.stdout.read(1)
        for process in (first, second):
            process.stdin.close()
        num_answers = sum(len(process.stdout.read(40)) for process in (first, second))
        for process in (first, second):
            os.kill(process.pid, signal.SIGKILL)
        num_answers += sum(len(process.stdout.read()) for process in (first, second))

    # Each may have died between a charge and its answer.
    least, most = (epsilon_of(count * cost) for count in (num_answers, num_answers + 2))
    assert num_answers >= 80
    assert least - 1e-9 <= ledger.epsilon() <= most + 1e-9
