"""What a curious server learns from the updates that it receives: plain, masked, and under ε = 1.

The server follows the protocol, and looks at each update that it has decoded: a UE's, or a team's.
It cannot tell a team's members apart, so a finding counts for one member, drawn at random.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.bench import Bench, Row
from fedbeam import plugins
from fedbeam.bundle.rowwise.graph import RowwiseGraph, lanes_for
from fedbeam.bundle.rowwise.trace import Trace
from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part, rows_of
from fedbeam.data.synthetic import generate
from fedbeam.federation.round import Progress, run_rounds
from fedbeam.federation.server import Server
from fedbeam.learning.downlink import ModelVersion
from fedbeam.learning.model import Model
from fedbeam.learning.strategy import RoundInfo, Strategy
from fedbeam.learning.updates import ClientUpdate
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.run.planning import prepare_bundle
from fedbeam.run.train import plan
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.models import recipe_for
from fedbeam.simulation.groups import simulated_ues

_MODES: dict[str, dict[str, Any]] = {
    "plain": {"plain_updates": True},
    "masked": {"team_size": 4},
    "masked, ε = 1": {"team_size": 4, "epsilon": 1},
}
_MAP_POINTS_PER_UE, _NUM_NAMED_POINTS = 75, 20
_REBUILT = 0.98
"""The correlation with a true channel from which a guess counts as that row."""
Members = tuple[str, ...]


class Curious(Strategy):
    """Trains as usual, and keeps the round's updates as the server has decoded them."""

    def aggregate(self, updates: Sequence[ClientUpdate], round: RoundInfo) -> FloatArray:
        self.received = {update.name: update.unclipped() for update in updates}
        return super().aggregate(updates, round)


@dataclass
class Recording:
    """What the server has seen in a run and, only for judging its guesses, the UEs' training rows.

    Attributes:
        parameters: the model that it sent in each round.
        gradients: those of each round, by the UEs behind them.
    """

    settings: TrainSettings
    model: Model
    truth: dict[str, Dataset]
    parameters: list[FloatArray] = field(default_factory=list)
    gradients: dict[Members, list[FloatArray]] = field(default_factory=dict)

    def layer(self, members: Members, name: str) -> FloatArray:
        return np.array([self.model.bundle.layers(g)[name] for g in self.gradients[members]])

    def public_rows(self) -> Dataset:
        """Return other rows of the paper's setting, such as anyone can simulate."""
        settings = self.settings
        return generate(settings, settings, settings.ues, settings.seed + 1000)


def rows(bench: Bench) -> Iterator[Row]:
    logging.disable(logging.WARNING)
    on_site = {"data": bench.sites[0], "probes": 8, "rounds": 30, "batch_size": 96, "keep": 1}
    dense = {"model": "mlp", "rounds": 10}
    cases: dict[str, tuple[Callable[[Recording], dict[str, float]], dict[str, Any]]] = {
        "names a UE's sector": (_sectors, {}),
        "names a UE's positions": (_positions, on_site),
        "rebuilds a row, batch 1": (_rebuilt_rows, dense | {"batch_size": 1}),
        "rebuilds a row, batch 8": (_rebuilt_rows, dense | {"batch_size": 8}),
    }
    for case, (attack, flags) in cases.items():
        shares, guessing = {}, []
        for mode, protection in _MODES.items():
            runs = [attack(_record(bench, flags | protection | {"seed": n})) for n in bench.repeats]
            guessing += [run.pop("guessing") for run in runs]
            # Of its ways to guess, the server is credited with the one that does best in this mode.
            shares[mode] = max(fmean(run[way] for run in runs) for way in runs[0])
        shares["guessing"] = fmean(guessing)
        yield Row(case, "; ".join(f"{mode}: {share:.1%}" for mode, share in shares.items()))


def _record(bench: Bench, flags: dict[str, Any]) -> Recording:
    settings, federation = plan(
        TrainSettings.parse(flags | {"strategy": plugins.register(Curious)})
    )
    bundle = prepare_bundle(settings, federation.rows.shape)
    with Server("curious", settings, simulated_ues(federation.ues, bench.fresh(), None)) as server:
        server.start(bundle, settings)
        server.wait_for_clients(settings.ues, 0)
        truth = {name: ue.take(rows_of(ue, Part.TRAIN)) for name, ue in federation.ues.items()}
        seen = Recording(settings, server.model, truth, [bundle.first_parameters(settings.seed)])
        first = seen.parameters[0]
        for finished in run_rounds(server, Progress(ModelVersion.whole(first), first)):
            seen.parameters.append(finished.progress.version.parameters)
            for name, gradient in vars(server.strategy)["received"].items():
                seen.gradients.setdefault(tuple(name.split("&")), []).append(gradient)
    return seen


def _sectors(seen: Recording) -> dict[str, float]:
    """At a UE's best beams, the gradient of the biases is first negative, and later large."""
    public, task = seen.public_rows(), seen.model.task
    labels = task.batch(public, np.random.default_rng(0))["target"]
    sectors = np.array([labels[public.columns["ue"] == n].mean(0) for n in range(len(seen.truth))])
    hits: dict[str, list[float]] = {}
    for members in seen.gradients:
        bias = seen.layer(members, "bias")
        signs = {"first": -bias[0], "early": -bias[:10].sum(0), "all": -bias.sum(0)}
        for way, by_beam in (signs | {"energy": (bias**2).sum(0)}).items():
            named = np.argsort(-sectors @ by_beam)[: len(members)]
            own = [seen.truth[name].columns["ue"][0] for name in members]
            hits.setdefault(way, []).extend((named == sector).mean() for sector in own)
    return {way: fmean(each) for way, each in hits.items()} | {"guessing": 1 / len(sectors)}


def _positions(seen: Recording) -> dict[str, float]:
    """The server has a map of the site, and fits each update with its points' own gradients."""
    rng, model, names = np.random.default_rng(0), seen.model, [*seen.truth]
    points = [ue.take(rng.permutation(len(ue))[:_MAP_POINTS_PER_UE]) for ue in seen.truth.values()]
    owners = np.repeat(names, [len(each) for each in points])
    example = {**model.task.tables, **model.bundle.layers(seen.parameters[0])}
    trace = Trace(model.bundle.gradient_graph, example, model.task.batch(points[0], rng))
    graph = RowwiseGraph(trace, ["gradient"], lanes_for(len(owners)))
    spec = model.bundle.manifest.spec
    norm = recipe_for(spec.model, spec.kind).clip_norm if seen.settings.epsilon else np.inf
    gram, fits = np.zeros((len(owners),) * 2), dict.fromkeys(seen.gradients, np.zeros(len(owners)))
    for number, parameters in enumerate(seen.parameters[:-1]):
        batches = [model.task.batch(each, rng) for each in points]
        batch = {key: np.concatenate([each[key] for each in batches]) for key in batches[0]}
        shared = {**model.task.tables, **model.bundle.layers(parameters)}
        own = np.concatenate([chunk for (chunk,) in graph.run(shared, batch)])
        own /= np.maximum(1, np.linalg.norm(own, axis=1, keepdims=True) / norm)
        own -= own.mean(axis=0)
        gram += own @ own.T
        for members, gradients in seen.gradients.items():
            others = np.mean([each[number] for each in seen.gradients.values()], axis=0)
            fits[members] = fits[members] + own @ (gradients[number] - others)
    shares = {"guessing": 1 / len(names)}
    for ridge in (0.1, 1, 10, 100):
        inverse = np.linalg.inv(gram + ridge * np.median(gram.diagonal()) * np.eye(len(owners)))
        named = {m: owners[np.argsort(-inverse @ fits[m])[:_NUM_NAMED_POINTS]] for m in fits}
        shares[f"ridge {ridge}"] = fmean((named[m] == name).mean() for m in named for name in m)
    return shares


def _rebuilt_rows(seen: Recording) -> dict[str, float]:
    """A first-layer unit that only one row activates has that row as its weights' gradient.

    Such units of one row are parallel. The server makes one guess from each update, which counts
    if it is a row of any UE behind that update.
    """
    hits: dict[str, list[bool]] = {}
    public = seen.public_rows()
    for members in seen.gradients:
        truth = _unit(np.concatenate([seen.truth[name].values[:, 0] for name in members]))
        # To guess, it draws a channel from the right sector.
        sector = seen.truth[members[0]].columns["ue"][0]
        drawn = public.values[public.columns["ue"] == sector, 0]
        for number, weights in enumerate(seen.layer(members, "dense.0.weight")):
            span = np.linalg.svd(weights)[2][: seen.settings.batch_size * len(members)]
            units = _unit(weights[weights.any(axis=1)] @ span.T @ span)
            guesses = {"guessing": drawn[number], "strongest": _as_channel(span[0])}
            for power in (20, 200):
                likeness = (units @ units.T) ** (power + 1)
                cluster = likeness[np.abs(likeness).sum(axis=1).argmax()]
                guesses[f"parallel {power}"] = _as_channel(cluster @ units)
            for way, guess in guesses.items():
                correlation = np.abs(truth @ _unit(guess).conj()).max()
                hits.setdefault(way, []).append(correlation >= _REBUILT)
    return {way: fmean(each) for way, each in hits.items()}


def _as_channel(parts: FloatArray) -> Array:
    real, imag = np.split(parts, 2)
    return real + 1j * imag


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
