"""One gradient step beside torch's, and one prediction beside the flhb CNN's. One thread."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.bench import SAMPLE, Bench, Row
from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.data.dataset import Dataset
from fedbeam.learning.model import Model
from fedbeam.models.network import build_network
from fedbeam.run.federation import gather_federation
from fedbeam.run.planning import prepare_bundle, resolve
from fedbeam.settings.commands import TrainSettings

_BEAM_MODELS: dict[str, dict[str, Any]] = {
    "beamspace": {},
    "probe": {"data": SAMPLE, "probes": 8},
    "mlp": {"model": "mlp"},
    "flhb": {"model": "flhb"},
}
_SEARCH = {"data": SAMPLE, "search": True}
_IMAGE_MODELS = {"cnn": (1, 28, 28), "dense": (1, 28, 28), "resnet18": (3, 32, 32)}
MODELS = (*_BEAM_MODELS, *_IMAGE_MODELS)
_DEFAULTS = ("beamspace", "probe")


def rows(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    predictions_s = {}
    for name in MODELS:
        model, data = open_model(name)
        ours, torchs = _step_times_s(model, data, bench.window_s)
        factor = 2 if name in _DEFAULTS else 1 / 1.1
        yield Row(
            f"step of {name}, batch {model.settings.batch_size}",
            f"{ours * 1e3:.2f} against {torchs * 1e3:.2f} ms ({torchs / ours:.2f}x)",
            f"{factor:.2g}x",
            torchs >= factor * ours,
        )
        if name in (*_DEFAULTS, "flhb"):
            predictions_s[name] = _prediction_s(bench, model, data)
    for name in _DEFAULTS:
        ours, cnn = predictions_s[name], predictions_s["flhb"]
        measured = f"{ours * 1e6:.0f} against {cnn * 1e6:.0f} µs ({cnn / ours:.1f}x)"
        yield Row(f"one prediction of {name}", measured, "10x", cnn >= 10 * ours)


def open_model(name: str) -> tuple[Model, Dataset]:
    if shape := _IMAGE_MODELS.get(name):
        pixels = np.random.default_rng(0).integers(256, size=(10, *shape), dtype=np.uint8)
        data = Dataset(kind="image", values=pixels, source="", columns={"label": np.arange(10)})
        settings = TrainSettings.parse({"model": name})
    else:
        settings, federation = gather_federation(
            TrainSettings.parse(_BEAM_MODELS.get(name, _SEARCH))
        )
        data = federation.rows
    settings = resolve(settings, data.shape)
    return Model(prepare_bundle(settings, data.shape), settings), data


def _step_times_s(model: Model, data: Dataset, window_s: float) -> list[float]:
    rng, network = np.random.default_rng(0), build_network(model.bundle.manifest.spec)
    batch = model.task.batch(data.take(slice(model.settings.batch_size)), rng)
    parameters = model.bundle.first_parameters(0) + np.float32(0.001)
    torch.nn.utils.vector_to_parameters(torch.tensor(parameters), network.parameters())
    tensors = {key: torch.tensor(value) for key, value in {**model.task.tables, **batch}.items()}
    for mask in model.bundle.manifest.masks:
        tensors[mask.name] = torch.ones(model.settings.batch_size, *mask.shape)
    weights = list(network.parameters())

    def torch_step() -> object:
        loss = torch.nn.functional.cross_entropy(
            network(tensors, True)["scores"], tensors["target"]
        )
        return torch.autograd.grad(loss, weights)

    return medians_s([lambda: model.runtime.gradient(parameters, batch, rng), torch_step], window_s)


def _prediction_s(bench: Bench, model: Model, data: Dataset) -> float:
    path = bench.fresh("model.onnx")
    path.write_bytes(model.export(model.bundle.first_parameters(0)))
    predictor, spec = BeamPredictor(path), model.bundle.manifest.spec
    row = np.linspace(-90, -70, spec.input_shape[0])[None] if spec.probes else data.values[:1, 0]
    return medians_s([lambda: predictor.predict(row)], bench.window_s / 3)[0]


def medians_s(works: list[Callable[[], object]], window_s: float) -> list[float]:
    """The works take turns, five calls each, so that both see the machine in the same state."""
    times: list[list[float]] = [[] for _ in works]
    end = time.perf_counter() + window_s
    while time.perf_counter() < end:
        for work, own in zip(works, times, strict=True):
            for _ in range(5):
                started = time.perf_counter()
                work()
                own.append(time.perf_counter() - started)
    return [float(np.median(own)) for own in times]
