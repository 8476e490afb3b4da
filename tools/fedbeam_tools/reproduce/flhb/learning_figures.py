"""Figures 2, 3 and 6: accuracy, on the paper's split and beside it on new channels."""

from collections.abc import Iterator

from fedbeam.report.figures import Figure, Series
from fedbeam.tasks.results import Results
from fedbeam_tools.reproduce.flhb.findings import COPIES, MATCHED, SPLITS, Findings, title_of
from fedbeam_tools.reproduce.flhb.plan import QUANTIZED, SCENARIOS, UE_COUNTS, Case
from fedbeam_tools.reproduce.flhb.scores import TEST_SNRS_DB

_SCORES = {"top1": "accuracy", "gain": "gain"}


def by_round(findings: Findings) -> Iterator[Figure]:
    for scenario in SCENARIOS:
        cases = {title_of(case): case for case in _cnns(scenario)}
        for split in SPLITS:
            series = [_curve(label, findings.curve(case, split)) for label, case in cases.items()]
            series += _levels(findings, scenario, split)
            yield _figure(f"2-scenario{scenario}", f"Scenario {scenario}", split, "round", series)
    for split in SPLITS:
        curve = findings.curve(case := Case("federated"), split)
        rounds = [point["round"] for point in curve]
        series = [
            Series(label=f"UE {ue + 1}", x=rounds, y=[point["top1_by_ue"][ue] for point in curve])
            for ue in range(case.ues)
        ]
        yield _figure("2-ues", "Each UE in scenario 2", split, "round", series)


def by_test_snr(findings: Findings) -> Iterator[Figure]:
    def line(case: Case, split: str, score: str, method: str | None = None) -> list[float | None]:
        return [findings.score(case, split, score, snr_db, method) for snr_db in TEST_SNRS_DB]

    default = Case("default")
    for score, name in _SCORES.items():
        for split in SPLITS:
            series = [
                Series(label=title_of(case), x=TEST_SNRS_DB, y=line(case, split, score))
                for case in (*_cnns(2), default)
            ]
            matched = line(default, split, score, MATCHED)
            series.append(Series(label="matched filter", x=TEST_SNRS_DB, y=matched, style="dashed"))
            yield _figure(f"3-{name}", name.capitalize(), split, "test SNR in dB", series, name)


def by_bits(findings: Findings) -> Iterator[Figure]:
    widths = findings.size.bit_widths
    for quantized in QUANTIZED:
        cases = {
            f"{bits}-bit": Case("federated", quantized=quantized, bits=bits) for bits in widths
        }
        cases["float32"] = Case("federated")
        for split in SPLITS:
            series = [_curve(label, findings.curve(case, split)) for label, case in cases.items()]
            yield _figure(f"6-{quantized}", f"Quantized {quantized}", split, "round", series)
    for split in SPLITS:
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
    matched = [findings.score(Case("default"), split, "gain", method=MATCHED)] * len(names)
    series.append(Series(label="matched filter", x=names, y=matched, style="dashed"))
    return _figure("6-gain", "Final gain", split, "bits", series, "gain")


def _cnns(scenario: int) -> list[Case]:
    return [*(Case("federated", scenario, ues) for ues in UE_COUNTS), Case("central", scenario)]


def _curve(label: str, curve: list[Results]) -> Series:
    return Series(label=label, x=[p["round"] for p in curve], y=[p["top1"] for p in curve])


def _levels(findings: Findings, scenario: int, split: str) -> list[Series]:
    """On the paper's split, the matched filter is held to the paper's label."""
    default, ends = Case("default", scenario), (0, findings.size.rounds)
    labelled = Case("central", scenario) if split == COPIES else default
    levels = {"matched filter": findings.score(labelled, split, "top1", method=MATCHED)}
    if split != COPIES:
        levels[title_of(default)] = findings.score(default, split, "top1")
    return [Series(label=name, x=ends, y=[y, y], style="dashed") for name, y in levels.items()]


def _figure(
    stem: str, title: str, split: str, along: str, series: list[Series], score: str = "accuracy"
) -> Figure:
    return Figure(
        stem=f"figure{stem}-{split}",
        title=f"{title}: {SPLITS[split]}",
        x_label=along,
        y_label=score,
        series=series,
        y_limits=(0, None),
    )
