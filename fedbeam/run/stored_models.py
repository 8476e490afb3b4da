"""Models that exist already: a bundle in a file, and the result of an earlier run."""

import math
from pathlib import Path

import numpy as np

from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.check import check_bundle
from fedbeam.bundle.export import stored_tensors
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import check_fit
from fedbeam.errors import FedbeamError, InputError, require_path
from fedbeam.settings.base import flag
from fedbeam.settings.commands import RunSettings
from fedbeam.tasks.checks import check_measurement, check_model
from fedbeam.tasks.choose import data_for
from fedbeam.tasks.codebook import bundle_codebook, choose_codebook


def begun_bundle(settings: RunSettings) -> Path | None:
    """Return the bundle of the run that is resumed, which outlives whatever it was made from."""
    path = settings.resume and settings.out and settings.out / "model.bundle"
    return path if path and path.is_file() else None


def read_bundle(source: Path) -> Bundle:
    path = require_path(source / "model.bundle" if source.is_dir() else source)
    try:
        bundle = Bundle.from_bytes(path.read_bytes())
        check_bundle(bundle.for_agents().to_bytes())
        bundle.first_parameters(seed=0)
    except FedbeamError as error:
        raise InputError(f"{path}: {error}") from None
    return bundle


def implied_settings(spec: ModelSpec) -> dict[str, object]:
    """Return the settings that a compiled model has fixed."""
    implied: dict[str, object] = {"model": spec.model, "probe_kind": spec.probes}
    implied["probes"] = spec.input_shape[0] if spec.probes else None
    return implied | ({"codebook": spec.codebook} if spec.codebook in ("dft", "angle") else {})


def check_fits(bundle: Bundle, settings: RunSettings, shape: DataShape, source: Path) -> None:
    """Refuse, by name, data or a setting that contradicts a stored model."""
    spec, user = bundle.manifest.spec, f"the model of {source}"
    check_fit(shape, data_for(spec, settings.label), "The data", user)
    asked = settings.given() | {"model": settings.model_name}
    for key, value in implied_settings(spec).items():
        if asked.get(key, value) != value:
            has = f"{flag(key)} {value}" if value else f"no {flag(key)}"
            raise InputError(f"{flag(key)} is {getattr(settings, key)}, but {user} has {has}.")
    if settings.beams and math.prod(map(int, settings.beams.split("x"))) != spec.num_classes:
        raise InputError(f"--beams is {settings.beams}, but {user} has {spec.num_classes}.")
    # "dft" is the default, which run.toml holds even if the bundle has beams of its own.
    if spec.array and settings.codebook not in ("dft", spec.codebook):
        given = choose_codebook(settings, spec.array).vectors
        if not np.array_equal(given, bundle_codebook(bundle).vectors):
            raise InputError(f"--codebook {settings.codebook} is not the codebook of {user}.")
    check_model(settings, shape)
    check_measurement(settings, spec)


def continuing(bundle: Bundle, run: Path) -> Bundle:
    """Return the bundle with the values that an earlier run has learned, frozen ones included."""
    source = read_bundle(run)
    earlier = source.manifest.spec.model_dump(exclude={"num_subcarriers"})
    for key, value in bundle.manifest.spec.model_dump(include=set(earlier)).items():
        if value != earlier[key]:
            raise InputError(f"--init {run} has the {key} {earlier[key]}, but this run {value}.")
    if not np.array_equal(source.arrays.get("codebook", ()), bundle.arrays.get("codebook", ())):
        raise InputError(f"--init {run} has another --codebook than this run.")
    if not (run / "model.onnx").is_file():
        raise InputError(f"--init {run} should be the folder of a finished run, with model.onnx.")
    learned = stored_tensors(run / "model.onnx")
    layers = bundle.layers(bundle.first_parameters(seed=0))
    for name, values in (layers | bundle.frozen).items():
        if name not in learned or learned[name].shape != values.shape:
            raise InputError(
                f"--init {run} has no layer '{name.removeprefix('own.')}' shaped "
                f"{list(values.shape)}, which this model needs."
            )
    parameters = np.concatenate([learned[name].ravel() for name in layers])
    return bundle.with_frozen({name: learned[name] for name in bundle.frozen}).starting_from(
        parameters
    )
