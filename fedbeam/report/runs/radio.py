"""What only runs on beams have: maps of the loss, the probes' patterns and sum rates."""

from collections.abc import Iterator

import numpy as np

from fedbeam.evaluation import loss_map
from fedbeam.ndarrays import FloatArray
from fedbeam.plurals import counted
from fedbeam.radio.codebooks import beam_gain
from fedbeam.report.figures import Bar, Bars, Map, Patterns
from fedbeam.report.runs.record import Record
from fedbeam.report.runs.stored import reading
from fedbeam.report.words import method_title
from fedbeam.tasks.tally import MODEL

_MAX_PATTERNS = 16
_TOPS_DB = (1, 2, 4, 10, 20)


def loss_maps(run: Record) -> Iterator[Map]:
    """The model's map and its baseline's, on one colour scale."""
    if not (run.summary and (path := run.path / loss_map.FILE).exists()):
        return
    with reading(path), np.load(path) as stored:
        places, backdrop = (
            _finite(stored[key]).reshape(-1, 2) for key in ("position", "training_position")
        )
        losses = _finite(stored["loss_db"]).reshape(-1, len(places))
        by_method = dict(zip(stored["methods"].tolist(), losses, strict=True))
        shown = [MODEL, *by_method.keys() & {run.baseline}]
        high = max(np.quantile(by_method[method], 0.95) for method in shown)
    top = next((top for top in _TOPS_DB if top >= high), _TOPS_DB[-1])
    for method in shown:
        yield Map(
            stem="loss_map" if method == MODEL else "baseline_loss_map",
            title=f"Where the {method_title(method)} loses power",
            caption=f"{counted(len(places), 'test row')} at the file's positions, with a new draw "
            f"of any noise: {by_method[method].mean():.2f} dB on average. Training rows are grey.",
            x_label="x",
            y_label="y",
            places=places,
            values=by_method[method],
            backdrop=backdrop,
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
    rest = f" These are the first {len(shown)} of {len(probes)}." * (len(shown) < len(probes))
    yield Patterns(
        stem="probes",
        title=f"The {len(probes)} {'learned ' * (run.spec.probes == 'learned')}probing beams",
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
