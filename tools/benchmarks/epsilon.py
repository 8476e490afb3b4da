"""What `--epsilon` costs: in time for each step, and in gain on rows that training never saw."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from benchmarks.bench import Bench, Row
from benchmarks.measure import fedbeam
from benchmarks.steps import MODELS, medians_s, open_model
from fedbeam.learning.private_training import RowwiseModel
from fedbeam.privacy.noise import with_noise
from fedbeam.report.words import method_title
from fedbeam.tasks.results import best_unlearned


def rows(bench: Bench) -> Iterator[Row]:
    yield from (step_row(bench, name) for name in (*MODELS, "search"))
    yield gain_row(bench, "paper's setting", 1, target=0.985)
    for site in bench.sites:
        for epsilon in (None, 8, 3, 1):
            yield gain_row(bench, f"8 probes, {site.stem}", epsilon, "--data", site, "--probes", 8)


def step_row(bench: Bench, name: str) -> Row:
    """Both steps make a batch of the plain default size. The private one adds the noise too."""
    model, data = open_model(name)
    rowwise, rng = RowwiseModel(model, data.shape), np.random.default_rng(0)
    every = rng.choice(len(data), model.settings.batch_size, replace=False)
    parameters = model.bundle.first_parameters(0) + np.float32(0.001)

    def plain_step() -> object:
        batch = model.task.draw_batch(data, every, len(every), model.predict_with(parameters), rng)
        return model.runtime.gradient(parameters, batch, rng)

    def private_step() -> object:
        return with_noise(rowwise.clipped_sum(parameters, data.take(every), 1.0, rng), 1.0)

    plain, private = medians_s([plain_step, private_step], bench.window_s)
    how = "vectorized" if rowwise.gradients.graph.is_vectorized else "row by row"
    return Row(
        f"private step of {name}, {len(every)} rows, {how}",
        f"{private * 1e3:.2f} against {plain * 1e3:.2f} ms ({private / plain:.1f}x)",
        "5x",
        private <= 5 * plain,
    )


def gain_row(
    bench: Bench, case: str, epsilon: float | None, *flags: object, target: float | None = None
) -> Row:
    flags += ("--in-process", "--no-report", *(("--epsilon", epsilon) if epsilon else ()))
    runs = [fedbeam("train", "--out", bench.fresh(), "--seed", n, *flags) for n in bench.repeats]
    gains, baseline = [run["test"]["gain"] for run in runs], best_unlearned(runs) or ""
    return Row(
        f"{case}, " + (f"ε = {epsilon}" if epsilon else "no --epsilon"),
        f"gain {fmean(gains):.3f} ({min(gains):.3f} to {max(gains):.3f}), "
        f"{fmean(run['test']['loss_db'] for run in runs):.2f} dB lost; {method_title(baseline)} "
        f"{fmean(run['baselines'][baseline]['gain'] for run in runs):.3f}",
        f"{target}" if target else "",
        min(gains) >= target if target else None,
    )
