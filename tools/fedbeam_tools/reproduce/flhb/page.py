"""The reproduction's table and page."""

from pathlib import Path

from fedbeam.report.blocks import Section, Table
from fedbeam.report.page import write_page
from fedbeam.report.spreadsheet import Row
from fedbeam.tasks.tally import MODEL
from fedbeam_tools.reproduce.flhb import learning_figures, link_figures
from fedbeam_tools.reproduce.flhb.findings import COPIES, MATCHED, NEW, Findings, title_of
from fedbeam_tools.reproduce.flhb.plan import Case
from fedbeam_tools.reproduce.flhb.scores import SUM_RATE_SNR_DB

_LINK_SNR_DB = 10
_METHOD = (
    "The paper's split scores new noisy copies of the training channels. New channels are those "
    "that training never saw. The CNN and the MLP learn the paper's label, the angle that holds "
    "the user's direction. The default model and the matched filter are held to the best beam, "
    "but in figure 2 the filter has the paper's label on the paper's split. Gain, the chosen "
    "beam's share of the best beam's power, and sum rate need no label: compare methods by those."
)


def headline(findings: Findings) -> list[Row]:
    """Return scenario 2 with 8 UEs: a row for each method, the unlearned ones last."""

    def row(name: str, case: Case, method: str | None = None) -> Row:
        is_scored = method in (None, MATCHED)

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
        *(row(title_of(case), case) for case in (Case("thirty_rounds"), *link_figures.LEARNED)),
        *(row(name, Case("default"), method) for method, name in link_figures.UNLEARNED.items()),
    ]


HEADLINE_CAPTION = (
    "Scenario 2 with 8 UEs, on copies of the training channels and on new ones. Accuracy and gain "
    f"at 20 dB; sum rate in bit/s/Hz at {SUM_RATE_SNR_DB:g} dB and a link SNR of {_LINK_SNR_DB} dB."
)


def write_report(out: Path, findings: Findings) -> None:
    shrunk = findings.size.shrunk()
    intro = [
        "Elbir and Coleri's federated hybrid beamforming, on their split and on new channels.",
        f"Shrunk from the paper's size: {'; '.join(shrunk)}." if shrunk else "At full size.",
        _METHOD,
    ]
    rows = headline(findings)
    table = Table(stem="methods", title="After training", caption=HEADLINE_CAPTION, rows=rows)
    overheads = [link_figures.numbers_sent(findings), link_figures.bytes_sent(findings)]
    sections = [
        Section("The methods", [table]),
        Section("Figure 2: learning, at 20 dB", [*learning_figures.by_round(findings)]),
        Section("Figure 3: noise, in scenario 2", [*learning_figures.by_test_snr(findings)]),
        Section("Figure 4: sum rate, at a test SNR of 5 dB", [*link_figures.sum_rates(findings)]),
        Section("Figure 5: overhead", overheads),
        Section("Figure 6: quantization, at 20 dB", [*learning_figures.by_bits(findings)]),
        Section("Timing, on one thread", [link_figures.choice_times(findings)]),
    ]
    write_page(out / "report.html", "FLHB, reproduced", intro, sections)
