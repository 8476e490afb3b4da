"""Figures 4 and 5, and the timing: what the beams carry, and what they cost."""

from collections.abc import Iterator
from dataclasses import replace

from fedbeam.report.figures import Bar, Bars, Figure, Series
from fedbeam.tasks.tally import MODEL
from fedbeam_tools.reproduce.flhb.findings import MATCHED, SPLITS, Findings, title_of
from fedbeam_tools.reproduce.flhb.plan import PAPER_ROUNDS, Case
from fedbeam_tools.reproduce.flhb.scores import LINK_SNRS_DB

LEARNED = Case("federated"), Case("central"), Case("mlp"), Case("default")
UNLEARNED = {
    "somp": "SOMP",
    MATCHED: "matched filter",
    "best_beam": "best beam",
    "digital": "fully digital",
}
# As the paper counts them. Its parameters come from a formula that its layers do not match.
_PAPER_PARAMETERS, _PAPER_CHANNELS, _PAPER_SNRS = 603_648, 8 * 500, 3
_PAPER_COPIES = (100, 200, 300)
_PAPER_TIMES_MS = {"federated": 53, "mlp": 56, "somp": 320}


def sum_rates(findings: Findings) -> Iterator[Figure]:
    def line(case: Case, split: str, method: str) -> list[float | None]:
        return [findings.sum_rate(case, split, snr_db, method) for snr_db in LINK_SNRS_DB]

    for split, rows in SPLITS.items():
        series = [
            Series(label=title_of(case), x=LINK_SNRS_DB, y=line(case, split, MODEL))
            for case in LEARNED
        ] + [
            Series(label=name, x=LINK_SNRS_DB, y=line(LEARNED[-1], split, method), style="dashed")
            for method, name in UNLEARNED.items()
        ]
        yield Figure(
            stem=f"figure4-{split}",
            title=f"Sum rate: {rows}",
            x_label="link SNR in dB",
            y_label="bit/s/Hz",
            series=series,
        )


def numbers_sent(findings: Findings) -> Figure:
    antennas = findings.size.array_sizes
    model = [PAPER_ROUNDS * _PAPER_PARAMETERS] * len(antennas)
    series = [Series(label=f"{PAPER_ROUNDS} models", x=antennas, y=model)]
    for copies in _PAPER_COPIES:
        data = [_PAPER_SNRS * _PAPER_CHANNELS * copies * count for count in antennas]
        series.append(Series(label=f"the data, G = {copies}", x=antennas, y=data, style="dashed"))
    return Figure(
        stem="figure5-counted",
        title="Overhead: as the paper counts",
        caption="The paper's formula: one model in each round, against every noisy copy.",
        x_label="antennas",
        y_label="numbers sent",
        series=series,
        log_y=True,
    )


def bytes_sent(findings: Findings) -> Figure:
    size = findings.size

    def measured(label: str, cases: dict[int, Case], *keys: str) -> Series:
        runs = [findings.runs[case] for case in cases.values()]
        y = [sum(run[key] for key in keys) if run["status"] == "done" else None for run in runs]
        return Series(label=label, x=list(cases), y=y)

    both_ways, own = ("uplink_bytes", "downlink_bytes"), size.num_antennas
    defaults = {n: Case("default", antennas=None if n == own else n) for n in size.array_sizes}
    series = [
        measured(f"FLHB, {size.rounds:,} rounds", {own: Case("federated")}, *both_ways),
        measured(f"FLHB, {PAPER_ROUNDS} rounds", {own: Case("thirty_rounds")}, *both_ways),
        measured("default model", defaults, *both_ways),
        replace(measured("the training channels", defaults, "data_bytes"), style="dashed"),
    ]
    return Figure(
        stem="figure5-measured",
        title="Overhead: as measured",
        caption="Every encoded message of all UEs, both ways, against uploading each channel once.",
        x_label="antennas",
        y_label="bytes",
        series=series,
        log_y=True,
    )


def choice_times(findings: Findings) -> Bars:
    names = {case.method: title_of(case) for case in LEARNED} | UNLEARNED
    bars = []
    for method, seconds in findings.choice_times_s.items():
        printed = f" (published: {ms} ms)" if (ms := _PAPER_TIMES_MS.get(method)) else ""
        milliseconds = 1000 * seconds
        text = f"{milliseconds:.2g} ms"
        bars.append(Bar(names[method] + printed, milliseconds, text, method in UNLEARNED))
    return Bars(stem="timing", title="Time to choose 8 users' beams", x_label="ms", bars=bars)
