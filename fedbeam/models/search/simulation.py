"""Trains a policy on simulated paths, before any UE takes part.

A pool of searches runs side by side. Each step takes every search one stage further, learns from
that stage alone, and replaces those that have stopped. That costs a tenth of a step through whole
searches, and spends the training on the states that searches really reach.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fedbeam.models.search.loss import search_loss
from fedbeam.models.search.policy import Policy, State
from fedbeam.ndarrays import ComplexArray, FloatArray
from fedbeam.radio.channels import unit_power
from fedbeam.radio.codebooks import beam_gain
from fedbeam.radio.directions import DirectionGrid
from fedbeam.seeds import stream

_POOL_SIZE, _ROWS_PER_STEP, _MAX_ROWS = 384, 16, 40_000
_NUM_PATHS, _NUM_MODES = 6, 4
_RATES = {"weights": 0.006, "probes": 0.05}
# Searches stop at an expected loss drawn around this, so that all stages get their share of rows.
_STOP_DB = 0.2
_WRONG_SHARE, _MISSING_SHARE = 0.12, 0.05


def train_policy(policy: Policy, codebook: ComplexArray) -> None:
    grid, simulation, rng = policy.grid, policy.simulation, stream(0, "simulated paths")
    num_rows = min(_MAX_ROWS, _POOL_SIZE + _ROWS_PER_STEP * simulation.num_steps)
    directions, channels = draw_paths(grid, num_rows, rng)
    priors = torch.full((num_rows, grid.num_directions), 1 / grid.num_directions)
    priors = draw_priors(grid, directions, rng) if policy.has_position else priors
    beam_db = 10 * torch.tensor(beam_gain(channels, codebook) + 1e-9).float().log10()
    pairs = torch.view_as_real(torch.tensor(channels))[:, None]
    tables = {name: torch.tensor(table) for name, table in grid.beam_tables(codebook).items()}
    snr_db = torch.tensor(rng.uniform(*simulation.snr_range_db, num_rows)).float()
    deviation = (10 ** (-snr_db / 20) / math.sqrt(2))[:, None, None, None]

    groups = {
        "weights": [*policy.weights.values()],
        "probes": [policy.shapes, policy.shared_phases],
    }
    trained = [values.requires_grad_() for group in groups.values() for values in group]
    optimizer = torch.optim.Adam(
        [{"params": groups[name], "lr": rate} for name, rate in _RATES.items()], betas=(0.9, 0.98)
    )
    rates = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / 30, 1.6 * (1 - step / simulation.num_steps))
    )
    is_last = policy.schedule.following[:, 0] == policy.schedule.sweep
    rows, ended = torch.arange(_POOL_SIZE), torch.arange(_POOL_SIZE)
    state = policy.unpack(torch.zeros(_POOL_SIZE, policy.state_size))
    state = State(*(part.clone() for part in state))
    for _ in range(simulation.num_steps):
        rows[ended] = torch.randint(num_rows, ended.shape)
        blank = policy.unpack(torch.zeros(len(ended), policy.state_size))
        fresh = policy.started(blank, priors[rows[ended]])
        fresh.maps[:, -2] *= policy.has_position  # Otherwise the first stage gives the prior.
        for part, values in zip(state, fresh, strict=True):
            part[ended] = values
        state, phases = policy.plan(state), policy.phases()
        noise = deviation[rows] * torch.randn(_POOL_SIZE, policy.schedule.most_probes, 1, 2)
        power_db = policy.measure(state, phases, pairs[rows], noise)
        belief = policy.listen(state, power_db, phases, tables)
        optimizer.zero_grad()
        torch.autograd.backward(search_loss(belief, beam_db[rows]))
        torch.nn.utils.clip_grad_norm_(trained, 2.0)
        optimizer.step()
        rates.step()
        state = State(*(part.detach() for part in belief.state))
        is_sure = belief.expected_loss_db < _STOP_DB * torch.randn(_POOL_SIZE).exp()
        ended = (is_sure | is_last[state.request]).nonzero()[:, 0]
    for values in trained:
        values.requires_grad_(False)


def draw_paths(
    grid: DirectionGrid, num_rows: int, rng: np.random.Generator
) -> tuple[FloatArray, ComplexArray]:
    """Draw channels that range from one clear path to several of nearly equal power.

    Each path is weaker than the last by an exponential number of dB, whose mean is from 2.5 to 16.
    Half of the weaker paths come from near the strongest, and half from anywhere.

    Returns:
        The paths' directions in beam widths, [num_rows, num_paths, num_axes], strongest first; and
        the channels at unit power, [num_rows, num_antennas].
    """
    shape = (num_rows, _NUM_PATHS, len(grid.shape))
    gaps_db = rng.exponential(_log_uniform(2.5, 16, (num_rows, 1), rng), shape[:2])
    amplitudes = 10 ** (-gaps_db.cumsum(axis=1).clip(max=200) / 20)
    turns = rng.random(shape)
    nearby = turns[:, :1] + rng.normal(0, _log_uniform(0.012, 0.2, (*shape[:2], 1), rng), shape)
    turns[:, 1:] = np.where(rng.random((*shape[:2], 1)) < 0.5, nearby, turns)[:, 1:]
    directions = turns * grid.shape
    channels = torch.zeros(num_rows, grid.num_anchors, dtype=torch.complex64)
    for path in range(_NUM_PATHS):
        phases = grid.phases(directions[:, path]) + rng.uniform(0, 2 * np.pi, (num_rows, 1))
        parts = (torch.tensor(part).float() for part in (amplitudes[:, path, None], phases))
        channels += torch.polar(*parts)
    return directions, unit_power(channels.numpy()[:, None])[0][:, 0]


def draw_priors(grid: DirectionGrid, paths: FloatArray, rng: np.random.Generator) -> Tensor:
    """Draw what a map of a site might say of each row: shares [num_rows, num_directions].

    A prior has a few modes, of which one is broad. The mode at the strongest path is drawn by its
    weight, so that the prior is calibrated, except in the rows that are given another row's.
    """
    num_rows, _, num_axes = paths.shape
    shape = (num_rows, _NUM_MODES)
    logits = rng.normal(0, rng.uniform(1, 6, (num_rows, 1)), shape)
    logits = np.take_along_axis(logits, (-logits - rng.gumbel(size=shape)).argsort(axis=1), axis=1)
    widths = (
        _log_uniform(0.5, 2.5, (num_rows, 1), rng) * rng.lognormal(0, 0.4, shape) / num_axes**1.5
    )
    broadest = (rng.gumbel(size=shape) - logits).argmax(axis=1)
    widths[np.arange(num_rows), broadest] = _log_uniform(0.06, 0.8, num_rows, rng) * max(grid.shape)
    is_on_path = (rng.random(shape) < 0.6) | (np.arange(_NUM_MODES) == 0)
    anywhere = rng.random((*shape, num_axes)) * grid.shape
    centres = np.where(is_on_path[..., None], paths[:, :_NUM_MODES], anywhere)
    centres += widths[..., None] * rng.standard_t(3, centres.shape)

    sizes, directions = torch.tensor(grid.shape), torch.tensor(grid.directions).float()
    shares = torch.zeros(num_rows, grid.num_directions)
    for mode, weight in enumerate(torch.tensor(logits).float().softmax(1).T):
        offsets = directions - torch.tensor(centres[:, None, mode]).float()
        distances = ((math.pi * offsets / sizes).sin() * sizes / math.pi).square().sum(2)
        bump = (1 + distances / (3 * torch.tensor(widths[:, mode, None]).float() ** 2)) ** -2
        shares += weight[:, None] * bump / bump.sum(1, keepdim=True)
    lot = torch.tensor(rng.random((num_rows, 1)))
    shares = shares.roll(1, 0).where(lot < _WRONG_SHARE, shares)
    return shares.where(lot < 1 - _MISSING_SHARE, 1 / grid.num_directions)


def _log_uniform(
    least: float, most: float, shape: int | tuple[int, ...], rng: np.random.Generator
) -> FloatArray:
    return np.exp(rng.uniform(math.log(least), math.log(most), shape))
