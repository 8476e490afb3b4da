"""The parts of a run's page that show the cell: maps, beam patterns and sum rates."""

from collections.abc import Iterator

import numpy as np

from fedbeam.evaluation import loss_map
from fedbeam.ndarrays import FloatArray
from fedbeam.plurals import counted
from fedbeam.radio.codebooks import beam_gain
from fedbeam.report.figures import Bar, Bars, Block, Map, Patterns
from fedbeam.report.record import Record, reading
from fedbeam.report.words import (
    method_title,
    the_method,
)
from fedbeam.run.folder import LOSS_MAP
from fedbeam.tasks.metrics import MODEL

MAP_STEMS = ("loss_map", "baseline_loss_map")
_TOPS_DB = (1, 2, 4, 10, 20)
_MAX_PATTERNS = 16


def loss_maps(run: Record) -> Iterator[Block]:
    """Yield the model's map and its baseline's, on one colour scale."""
    if not (run.summary and (path := run.path / LOSS_MAP).exists()):
        return
    with reading(path), np.load(path) as stored:
        if stored["format_version"] != loss_map.FORMAT_VERSION:
            yield (
                "There is no map, since this run stored single rows' places without their users, "
                "so a square might show one user. To get one, repeat the run from its run.toml."
            )
            return
        side_m, squares = float(stored["side_m"]), _finite(stored["squares"]).reshape(-1, 2)
        num_rows, losses = int(stored["num_rows"].sum()), _finite(stored["loss_db"])
        methods = stored["methods"].tolist()
        by_method = dict(zip(methods, losses.reshape(-1, len(squares)), strict=True))
        shown = [MODEL, *by_method.keys() & {run.baseline}]
        high = max(np.quantile(by_method[method], 0.95) for method in shown)
    top = next((top for top in _TOPS_DB if top >= high), _TOPS_DB[-1])
    for stem, method in zip(MAP_STEMS, shown, strict=False):
        yield Map(
            stem=stem,
            title=f"Where {the_method(method)} loses power",
            caption=f"Means over {counted(num_rows, 'test row')} in squares of {side_m:g} m, with "
            "a new draw of any noise. Squares that few users were in are left out.",
            x_label="metres from the map's corner",
            y_label="metres",
            side_m=side_m,
            corners_m=squares * side_m,
            values=by_method[method],
            value_label="dB lost",
            top=top,
        )


def _finite(values: FloatArray) -> FloatArray:
    return np.asarray_chkfinite(values, dtype=np.float64)


def probe_patterns(run: Record) -> Iterator[Patterns]:
    path = run.path / "probes.npy"
    if not (run.summary and run.spec and (array := run.spec.array) and path.exists()):
        return
    is_line = array.num_rows == 1
    azimuths = np.linspace(-90, 90, 361 if is_line else 61)
    elevations = np.zeros(1) if is_line else azimuths
    with reading(path):
        probes = np.asarray_chkfinite(np.load(path))
        shown = probes[:_MAX_PATTERNS]
        steered = (array.steering(np.radians(azimuths), np.radians(up)) for up in elevations)
        gains = np.stack([beam_gain(steering, shown).T for steering in steered], axis=1)
    span = "" if is_line else " Each tile spans -90° to 90° both ways."
    rest = f" These are the first {len(shown)}." if len(shown) < len(probes) else ""
    learned = "learned " if run.spec.probes == "learned" else ""
    yield Patterns(
        stem="probes",
        title=f"The {len(probes)} {learned}probing beams",
        caption=f"Each probe's amplitude by direction, up to its own peak.{span}{rest}",
        x_label="azimuth from broadside",
        y_label="probe" if is_line else "elevation",
        gains=gains,
        azimuths_deg=azimuths,
        elevations_deg=elevations,
    )


def sum_rates(run: Record) -> Iterator[Bars]:
    if run.summary and run.summary.sum_rate:
        rates = sorted(run.summary.sum_rate.items(), key=lambda pair: -pair[1])
        yield Bars(
            stem="sum_rate",
            title="Sum rate in bit/s/Hz",
            caption=f"All UEs served at once; link SNR {run.summary.link_snr_db:g} dB.",
            bars=[
                Bar(method_title(name), rate, f"{rate:.2f}", name != MODEL) for name, rate in rates
            ],
        )
