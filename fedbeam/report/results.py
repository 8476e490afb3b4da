"""The parts of a run's page that say how good its model is, and where."""

from collections.abc import Iterator

import numpy as np

from fedbeam.evaluation import loss_map
from fedbeam.ndarrays import FloatArray
from fedbeam.plurals import counted
from fedbeam.radio.codebooks import beam_gain
from fedbeam.report.figures import Bar, Bars, Block, Figure, Map, Patterns, Series, Table
from fedbeam.report.record import Record, Scores, Summary, reading
from fedbeam.report.words import SCORES, method_title, verdict
from fedbeam.run.folder import LOSS_MAP
from fedbeam.tasks.beams import NEIGHBOURS
from fedbeam.tasks.metrics import MODEL

_COLUMNS = SCORES | {"rows": "rows"}
FORMATS = {
    title: ".2f" if "dB" in title else ".3f"
    for key, title in SCORES.items()
    if key not in ("measurements", "stages")
}
_TERMS = (
    "Gain is the chosen beam's share of the best beam's power. Measures are the measurements made "
    "to choose one beam, and stages the reports that they take. 'Of 3' goes on to measure the "
    "three best-ranked beams, with the same noise, and keeps the one heard strongest."
)
_POOLED = (
    " Nearest neighbours needs all UEs' rows in one place, and sees what the model sees, through "
    "any probes that it has learned."
)
_MAX_LINES, _MAX_PATTERNS = 8, 16
MAP_STEMS = ("loss_map", "baseline_loss_map")
_TOPS_DB = (1, 2, 4, 10, 20)


def score_cells(scores: Scores, *keys: str) -> dict[str, float | None]:
    return {_COLUMNS[key]: scores[key] for key in keys or _COLUMNS if scores.get(key) is not None}


def headline(run: Record) -> str:
    if not run.summary:
        return _unfinished(run)
    if not run.test:
        return "The run is finished, but no UE had test rows, so the model has no test score."
    if run.metric == "top1":
        words = f"The model classifies {run.test['top1']:.1%} of the test rows correctly"
        chance = run.summary.baselines.get("chance")
        return words + (f", against {chance['top1']:.1%} by chance." if chance else ".")
    return verdict(vars(run.summary))


def _unfinished(run: Record) -> str:
    words = (
        f"This run is not finished: its log ends at round {run.num_rounds:,}. It is still going, "
        "was stopped or has diverged, and has no test score."
    )
    for _, scores in run.curves.validated[-1:]:
        words += f" Its last validation {SCORES[run.metric]} was {scores.get(run.metric) or 0:.3f}."
    return words


def conditions(summary: Summary, test: Scores) -> str:
    words = f"On {counted(test['rows'] or 0, 'test row')}: {summary.split}."
    return words + (f" Noise: {summary.noise}." if summary.noise else "")


def result_blocks(run: Record) -> Iterator[Block]:
    if not (run.summary and run.test):
        return
    methods = run.summary.methods
    settings = {name: {"setting": setting} for name, setting in run.summary.searches.items()}
    rows = [
        {"method": method_title(name)} | score_cells(scores) | settings.get(name, {})
        for name, scores in methods.items()
    ]
    yield Table(
        stem="results",
        title="The model beside its baselines",
        caption=_TERMS * (run.metric == "gain") + _POOLED * (NEIGHBOURS in methods),
        rows=rows,
        formats=FORMATS,
        strong_rows=[0],
    )
    if run.metric == "gain":
        yield _gains(methods)
    if run.summary.by_snr:
        yield _by_snr(run.summary, run.baseline)


def _gains(methods: dict[str, Scores]) -> Bars:
    def bar(name: str, scores: Scores) -> Bar:
        count, gain = scores.get("measurements"), scores.get("gain") or 0.0
        effort = "" if count is None else f", {counted(count, 'measurement')}"
        return Bar(method_title(name) + effort, gain, f"{gain:.1%}", name != MODEL)

    return Bars(
        stem="baselines",
        title="Share of the best beam's power",
        caption="The gains of the table, best first.",
        bars=sorted(map(bar, methods, methods.values()), key=lambda each: -each.value),
    )


def _by_snr(summary: Summary, baseline: str | None) -> Figure:
    """Draw the model, its baseline, and the others of highest gain, as far as colours last."""
    bands = [tables.methods for tables in summary.by_snr.values()]
    gains = {name: scores.get("gain") or 0 for name, scores in summary.methods.items()}
    names = dict.fromkeys(name for band in bands for name in band)
    ranked = sorted(names, key=lambda name: (name != MODEL, name != baseline, -gains.get(name, 0)))
    series = [
        Series(
            label=method_title(name),
            x=list(summary.by_snr),
            y=[band.get(name, {}).get("gain") for band in bands],
            style="solid" if name == MODEL else "dashed",
        )
        for name in ranked[:_MAX_LINES]
    ]
    counts = [f"{band.get(MODEL, {}).get('rows') or 0:,}" for band in bands]
    told = counts[0] if len(set(counts)) == 1 else "; ".join(counts)
    return Figure(
        stem="by_snr",
        title="By SNR",
        caption=f"Test rows at each point: {told}.",
        x_label="SNR (dB)",
        y_label="gain",
        series=series,
    )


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
            title=f"Where the {method_title(method)} loses power",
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
