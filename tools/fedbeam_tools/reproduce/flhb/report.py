"""The reproduction's page: its table of methods, the paper's figures 2 to 6, and the timing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fedbeam.report.figures import Bar, Bars, Figure, Section, Series, Table
from fedbeam.report.page import write_page
from fedbeam.report.spreadsheet import Row
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.results import Results
from fedbeam_tools.reproduce.flhb.plan import PAPER_ROUNDS, QUANTIZED, SCENARIOS, UE_COUNTS, Case
from fedbeam_tools.reproduce.flhb.scores import (
    COPIES,
    LINK_SNRS_DB,
    NEW,
    SUM_RATE_SNR_DB,
    TEST_SNRS_DB,
    Findings,
)

_LINK_SNR_DB = 10
_METHOD = (
    "The paper's split scores new noisy copies of the training channels. New channels are those "
    "that training never saw. The CNN and the MLP learn the paper's label, the angle that holds "
    "the user's direction. The default model and the matched filter are held to the best beam, "
    "but in figure 2 the filter has the paper's label on the paper's split. Gain, the chosen "
    "beam's share of the best beam's power, and sum rate need no label: compare methods by those."
)
_SPLITS = {COPIES: "the paper's split", NEW: "new channels"}
_MATCHED = "matched_filter"
_TITLES = {
    "central": "central CNN",
    "mlp": "central MLP",
    "thirty_rounds": f"FLHB, {PAPER_ROUNDS} rounds on all rows",
    "default": "default model",
}
_LEARNED = Case("federated"), Case("central"), Case("mlp"), Case("default")
_UNLEARNED = {
    "somp": "SOMP",
    _MATCHED: "matched filter",
    "best_beam": "best beam",
    "digital": "fully digital",
}
# The paper's counts. Its number of parameters comes from a formula that its layers do not match.
_PAPER_PARAMETERS, _PAPER_CHANNELS, _PAPER_SNRS = 603_648, 8 * 500, 3
_PAPER_COPIES = (100, 200, 300)
_PAPER_TIMES_MS = {"federated": 53, "mlp": 56, "somp": 320}
_SCORES = {"top1": "accuracy", "gain": "gain"}
HEADLINE_CAPTION = (
    "Scenario 2 with 8 UEs, on copies of the training channels and on new ones. Accuracy and gain "
    f"at 20 dB; sum rate in bit/s/Hz at {SUM_RATE_SNR_DB:g} dB and a link SNR of {_LINK_SNR_DB} dB."
)


def headline(findings: Findings) -> list[Row]:
    """Return the table of methods in scenario 2 with 8 UEs. Those with no learning come last."""

    def row(name: str, case: Case, method: str | None = None) -> Row:
        is_scored = method in (None, _MATCHED)

        def score(split: str, key: str) -> float | None:
            return findings.score(case, split, key, method=method) if is_scored else None

        return {
            "method": name,
            "rounds": None if method else findings.runs[case].get("rounds"),
            "accuracy, copies": score(COPIES, "top1"),
            "accuracy, new": score(NEW, "top1"),
            "gain, new": score(NEW, "gain"),
            "sum rate, copies": findings.sum_rate(case, COPIES, _LINK_SNR_DB, method or MODEL),
            "sum rate, new": findings.sum_rate(case, NEW, _LINK_SNR_DB, method or MODEL),
        }

    return [
        *(row(_title_of(case), case) for case in (Case("thirty_rounds"), *_LEARNED)),
        *(row(name, Case("default"), method) for method, name in _UNLEARNED.items()),
    ]


def write_report(out: Path, findings: Findings) -> None:
    shrunk = findings.size.shrunk()
    intro = [
        "Elbir and Coleri's federated hybrid beamforming, on their split and on new channels.",
        f"Shrunk from the paper's size: {'; '.join(shrunk)}." if shrunk else "At full size.",
        _METHOD,
    ]
    rows = headline(findings)
    table = Table(stem="methods", title="After training", caption=HEADLINE_CAPTION, rows=rows)
    overheads = [numbers_sent(findings), _bytes_sent(findings)]
    sections = [
        Section("The methods", [table]),
        Section("Figure 2: learning, at 20 dB", [*_by_round(findings)]),
        Section("Figure 3: noise, in scenario 2", [*_by_test_snr(findings)]),
        Section("Figure 4: sum rate, at a test SNR of 5 dB", [*_sum_rates(findings)]),
        Section("Figure 5: overhead", overheads),
        Section("Figure 6: quantization, at 20 dB", [*_by_bits(findings)]),
        Section("Timing, on one thread", [_choice_times(findings)]),
    ]
    write_page(out / "report.html", "FLHB, reproduced", intro, sections)


def _title_of(case: Case) -> str:
    return _TITLES.get(case.method, f"FLHB, K = {case.ues}")


def _by_round(findings: Findings) -> Iterator[Figure]:
    """Figure 2: accuracy against the round, for each scenario and then for each UE."""
    for scenario in SCENARIOS:
        cases = {_title_of(case): case for case in _cnns(scenario)}
        for split in _SPLITS:
            series = [_curve(label, findings.curve(case, split)) for label, case in cases.items()]
            series += _levels(findings, scenario, split)
            yield _figure(f"2-scenario{scenario}", f"Scenario {scenario}", split, "round", series)
    for split in _SPLITS:
        curve = findings.curve(case := Case("federated"), split)
        rounds = [point["round"] for point in curve]
        series = [
            Series(label=f"UE {ue + 1}", x=rounds, y=[point["top1_by_ue"][ue] for point in curve])
            for ue in range(case.ues)
        ]
        yield _figure("2-ues", "Each UE in scenario 2", split, "round", series)


def _by_test_snr(findings: Findings) -> Iterator[Figure]:
    """Figure 3: accuracy and gain against the test SNR."""

    def line(case: Case, split: str, score: str, method: str | None = None) -> list[float | None]:
        return [findings.score(case, split, score, snr_db, method) for snr_db in TEST_SNRS_DB]

    default = Case("default")
    for score, name in _SCORES.items():
        for split in _SPLITS:
            series = [
                Series(label=_title_of(case), x=TEST_SNRS_DB, y=line(case, split, score))
                for case in (*_cnns(2), default)
            ]
            matched = line(default, split, score, _MATCHED)
            series.append(Series(label="matched filter", x=TEST_SNRS_DB, y=matched, style="dashed"))
            yield _figure(f"3-{name}", name.capitalize(), split, "test SNR in dB", series, name)


def _by_bits(findings: Findings) -> Iterator[Figure]:
    """Figure 6: learning with quantized gradients, and with quantized weights."""
    widths = findings.size.bit_widths
    for quantized in QUANTIZED:
        cases = {
            f"{bits}-bit": Case("federated", quantized=quantized, bits=bits) for bits in widths
        }
        cases["float32"] = Case("federated")
        for split in _SPLITS:
            series = [_curve(label, findings.curve(case, split)) for label, case in cases.items()]
            yield _figure(f"6-{quantized}", f"Quantized {quantized}", split, "round", series)
    for split in _SPLITS:
        yield _final_by_bits(findings, split)


def _final_by_bits(findings: Findings, split: str) -> Figure:
    widths, series = findings.size.bit_widths, []
    names = [str(bits) for bits in widths]
    for plain in (Case("federated"), Case("default")):
        for quantized in QUANTIZED:
            cases = [plain._replace(quantized=quantized, bits=bits) for bits in widths]
            gains = [findings.score(case, split, "gain") for case in cases]
            label = f"{'CNN' if plain.method == 'federated' else 'default model'}, {quantized}"
            notes = ["diverged" * (gain is None) for gain in gains]
            series.append(Series(label=label, x=names, y=gains, notes=notes))
    matched = [findings.score(Case("default"), split, "gain", method=_MATCHED)] * len(names)
    series.append(Series(label="matched filter", x=names, y=matched, style="dashed"))
    return _figure("6-gain", "Final gain", split, "bits", series, "gain")


def _cnns(scenario: int) -> list[Case]:
    return [*(Case("federated", scenario, ues) for ues in UE_COUNTS), Case("central", scenario)]


def _curve(label: str, curve: list[Results]) -> Series:
    return Series(label=label, x=[p["round"] for p in curve], y=[p["top1"] for p in curve])


def _levels(findings: Findings, scenario: int, split: str) -> list[Series]:
    """Return the level lines of figure 2: the final accuracy of the methods that have no curve.

    On the paper's split, the matched filter is scored against the paper's label.
    """
    default, ends = Case("default", scenario), (0, findings.size.rounds)
    labelled = Case("central", scenario) if split == COPIES else default
    levels = {"matched filter": findings.score(labelled, split, "top1", method=_MATCHED)}
    if split != COPIES:
        levels[_title_of(default)] = findings.score(default, split, "top1")
    return [Series(label=name, x=ends, y=[y, y], style="dashed") for name, y in levels.items()]


def _figure(
    stem: str, title: str, split: str, along: str, series: list[Series], score: str = "accuracy"
) -> Figure:
    return Figure(
        stem=f"figure{stem}-{split}",
        title=f"{title}: {_SPLITS[split]}",
        x_label=along,
        y_label=score,
        series=series,
        y_limits=(0, None),
    )


def _sum_rates(findings: Findings) -> Iterator[Figure]:
    """Figure 4: the sum rate against the link SNR."""

    def line(case: Case, split: str, method: str) -> list[float | None]:
        return [findings.sum_rate(case, split, snr_db, method) for snr_db in LINK_SNRS_DB]

    for split, rows in _SPLITS.items():
        series = [
            Series(label=_title_of(case), x=LINK_SNRS_DB, y=line(case, split, MODEL))
            for case in _LEARNED
        ] + [
            Series(label=name, x=LINK_SNRS_DB, y=line(_LEARNED[-1], split, method), style="dashed")
            for method, name in _UNLEARNED.items()
        ]
        yield Figure(
            stem=f"figure4-{split}",
            title=f"Sum rate: {rows}",
            x_label="link SNR in dB",
            y_label="bit/s/Hz",
            series=series,
        )


def numbers_sent(findings: Findings) -> Figure:
    """Figure 5 by the paper's formula, which counts the values that are sent, not their bytes."""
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


def _bytes_sent(findings: Findings) -> Figure:
    """Figure 5 by the bytes that the runs have sent."""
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


def _choice_times(findings: Findings) -> Bars:
    names = {case.method: _title_of(case) for case in _LEARNED} | _UNLEARNED
    bars = []
    for method, seconds in findings.choice_times_s.items():
        printed = f" (published: {ms} ms)" if (ms := _PAPER_TIMES_MS.get(method)) else ""
        milliseconds = 1000 * seconds
        text = f"{milliseconds:.2g} ms"
        bars.append(Bar(names[method] + printed, milliseconds, text, method in _UNLEARNED))
    return Bars(stem="timing", title="Time to choose 8 users' beams", x_label="ms", bars=bars)
