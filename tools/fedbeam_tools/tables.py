"""Prints results in the terminal."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from fedbeam.plurals import counted
from fedbeam.report import words
from fedbeam.report.site_table import site_table
from fedbeam.report.words import in_bytes, left_out, method_title, privacy, verdict
from fedbeam_tools.command import Result


def show_summary(summary: Result) -> None:
    for sentence in left_out(summary):
        click.secho(sentence, bold=True)
    click.echo(
        f"{summary['model']}: {summary['parameters']:,} parameters, "
        f"{counted(summary['rounds'], 'round')} in {summary['train_seconds']:.1f} s"
    )
    if summary["target"]:
        click.echo(
            f"Target {summary['target']}: {'' if summary['reached_target'] else 'not '}reached"
        )
    for sentence in privacy(summary):
        click.echo(sentence)
    show_results(summary)
    if sites := summary.get("sites"):
        _show_sites(sites)
    if "has_own_model" in summary:
        kept = "its own model" if summary["has_own_model"] else "the shared model"
        click.echo(f"\nAfter fitting, this site's UEs hold {kept}.")
    click.echo(
        f"\nAll UEs sent {in_bytes(summary['uplink_bytes'])} and received "
        f"{in_bytes(summary['downlink_bytes'])}; "
        f"their training rows take {in_bytes(summary['data_bytes'])}."
    )
    if team_size := summary.get("team_size"):
        click.echo(f"Updates and scores were masked, in teams of about {team_size} UEs.")
    costs = ", ".join(f"{name} {cost:.4g}" for name, cost in summary["costs"].items())
    click.echo(f"Costs ({summary['costs_are']}): {costs}")
    click.echo(f"The model and the results are in {summary['out']}")
    if (page := Path(summary["out"], "report.html")).exists():
        click.echo(f"Open {page} to see them in pictures.")


def show_results(results: Result) -> None:
    """Print the scores of a run or an evaluation, each table under its split and noise model."""
    if not (test := results["test"]):
        return
    holders = f" of {counted(test['ues'], 'UE')}" if "ues" in test else ""
    split = results.get("split", "held back from training by each UE")
    click.echo(f"\nOn {counted(test['rows'], 'test row')}{holders}: {split}.")
    if "noise" in results:
        click.echo(f"Noise: {results['noise']}. 'Of 3' takes 3 more such measurements.")
        click.echo(verdict(results))
    untrained = {"untrained (validation)": results.get("untrained")}
    show_scores(untrained | {"model": test} | results["baselines"])
    for name, scores in results["baselines"].items():
        if scores["rows"] != test["rows"]:
            click.echo(f"  {method_title(name)}: scored on {counted(scores['rows'], 'row')}")
    for name, setting in results.get("searches", {}).items():
        click.echo(f"  {method_title(name)}: {setting}")
    if "within_1db" in test:
        told = (
            f"{title} {_cell(test, key)}" for key, title in words.DETAILS.items() if key in test
        )
        click.echo(f"\nThe model: {', '.join(told)}.")
    if curves := results.get("curves"):
        click.echo("\nCurves, as measurements: dB lost")
        rows = [[method_title(name), *map(_point, points)] for name, points in curves.items()]
        print_table([], rows)
    if by_snr := results.get("by_snr"):
        _show_by_snr(by_snr, test["rows"])
    if "sum_rate" in results:
        rates = (f"{method_title(name)} {rate:.2f}" for name, rate in results["sum_rate"].items())
        click.echo(f"\nSum rate in bit/s/Hz, link SNR {results['link_snr_db']:g} dB:")
        click.echo(f"  {', '.join(rates)}")


def show_scores(methods: Mapping[str, Mapping[str, Any] | None]) -> None:
    scored = {name: scores for name, scores in methods.items() if scores}
    columns = words.score_columns(scored, words.SCORES)
    rows = [[method_title(name), *(_cell(scored[name], key) for key in columns)] for name in scored]
    print_table([re.sub(" (of|for)", r"\n\1", title) for title in columns.values()], rows)


def _show_sites(sites: Mapping[str, Result]) -> None:
    table = site_table(sites)
    click.echo(f"\n{table.title}:")
    cells = [[words.printable(table.cell(row, key)) for key in table.columns] for row in table.rows]
    print_table([title.replace(" ", "\n", 1) for title in table.columns[1:]], cells)


def _show_by_snr(by_snr: Mapping[str, Result], num_rows: int) -> None:
    bands = [{"model": table["test"]} | table["baselines"] for table in by_snr.values()]
    click.echo("\nBy SNR, as gain / dB lost:")
    rows = []
    for name in bands[0]:
        spent = [_cell(band.get(name, {}), "measurements") for band in bands]
        is_constant = len(set(spent) - {""}) == 1
        pairs = [_pair(band.get(name)) for band in bands]
        rows.append([method_title(name), spent[0] if is_constant else "", *pairs])
        if not is_constant:
            rows.append(["  its measures", "", *spent])
    counts = [band["model"]["rows"] for band in bands]
    if set(counts) != {num_rows}:
        rows.append(["rows", "", *(f"{count:,}" for count in counts)])
    print_table([words.SCORES["measurements"], *(f"{band} dB" for band in by_snr)], rows)


def _pair(scores: Mapping[str, Any] | None) -> str:
    return f"{scores['gain']:.3f}/{scores['loss_db']:5.2f}" if scores else ""


def _point(scores: Mapping[str, Any]) -> str:
    return f"{scores['measurements']:.1f}: {scores['loss_db']:.2f}"


def _cell(scores: Mapping[str, Any], key: str) -> str:
    value = scores.get(key)
    if isinstance(value, float):
        return format(value, ".3f" if key.endswith("loss_db") else words.score_format(key))
    return "" if value is None else str(value)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    table.show_header = bool(headers)
    for header in headers:
        table.add_column(header, justify="right")
    for row in rows:
        table.add_row(*row)
    # A narrow terminal should wrap the lines, never cut a number short.
    Console(markup=False, highlight=False, width=400).print(table)
