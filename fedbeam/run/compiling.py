"""Writes a bundle for a run that will take place elsewhere."""

import math
from typing import Any

from fedbeam.data.dataset import DataShape
from fedbeam.data.fit import describe
from fedbeam.data.reading import read_dataset
from fedbeam.errors import InputError
from fedbeam.files import write_whole
from fedbeam.run.planning import prepare_bundle, resolve
from fedbeam.run.stored_models import read_bundle
from fedbeam.settings.antennas import ArraySettings
from fedbeam.settings.commands import RunSettings
from fedbeam.settings.compiling import CompileSettings
from fedbeam.tasks.choose import data_for


def write_bundle(settings: CompileSettings) -> dict[str, Any]:
    if settings.out.exists():
        raise InputError(f"{settings.out} already exists. Choose another --out.")
    shape = _data_shape(settings)
    bundle = prepare_bundle(resolve(RunSettings.of(settings, out=None), shape), shape)
    write_whole(settings.out, packed := bundle.to_bytes())
    return {
        "out": str(settings.out),
        "model": bundle.manifest.spec.model,
        "data": describe(shape),
        "parameters": bundle.manifest.num_parameters,
        "frozen_parameters": sum(values.size for values in bundle.frozen.values()),
        "bundle_bytes": len(packed),
    }


def _data_shape(settings: CompileSettings) -> DataShape:
    if settings.data:
        return read_dataset(settings.data, settings).shape
    size = settings.beams if settings.power_unit else settings.array
    if size is None and (stored := settings.bundle or settings.init):
        return data_for(read_bundle(stored).manifest.spec, settings.label)
    if size is None:
        raise InputError("Say what the UEs hold: --data, --array, or --beams with --power-unit.")
    width = math.prod(map(int, size.split("x")))
    return DataShape(
        kind="power" if settings.power_unit else "channel",
        row_shape=(width,) if settings.power_unit else (1, width),
        conventions=ArraySettings.of(settings),
        has_direction=settings.label == "direction",
    )
