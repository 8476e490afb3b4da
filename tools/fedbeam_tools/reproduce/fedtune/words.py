"""The results as a reader sees them, in the terminal and on the page."""

from collections.abc import Mapping
from typing import Any

from fedbeam_tools.reproduce.fedtune.paper import FIXED, Mix

Row = Mapping[str, Any]
_WEIGHTS = {0.0: "0", 0.25: "¼", 0.5: "½", 1.0: "1"}


def mix_name(mix: Mix | None) -> str:
    return ",".join(_WEIGHTS[weight] for weight in mix or ())


def setting(entry: Row) -> str:
    """Describe one data set's entry of `summary.json`."""
    seeds = "1 seed" if entry["seeds"] == 1 else f"{entry['seeds']} seeds, with 95% intervals"
    sentences = {
        f"The model {entry['model']} at the rate {entry['rate']:g}, to a validation accuracy of "
        f"{entry['target']:g}; {seeds}. Always naming the most frequent class scores "
        f"{entry['most_frequent_class']:.3f} on the test images.": True,
        f"With only {entry['rows']['validation']:,} validation images, a run can meet its target "
        "by luck: see its test accuracy.": entry["is_sample"],
        f"In {entry['cut_short']} of the local and hybrid runs, an edge went on until its limit of "
        f"{entry['max_edge_rounds']} rounds.": entry["cut_short"],
    }
    return " ".join(text for text, applies in sentences.items() if applies)


def size(title: str, shrunk: list[str]) -> str:
    if not shrunk:
        return f"{title} has the paper's size."
    return f"{title} is smaller than in the paper: {'; '.join(shrunk)}."


def verdict(row: Row) -> dict[str, str]:
    """Return the cells that judge a row of `by_mode` or `by_mix`."""
    return {
        "gain %": _gain(row),
        "published": _number(row["published_gain"], ".1f"),
        "reached": f"{row['reached']} of {row['runs']}",
        "epochs": _number(row.get("epochs"), ".1f"),
        "edge rounds": _number(row.get("edge_rounds"), ".1f"),
        "test accuracy": _number(row.get("test_accuracy"), ".3f"),
    }


def _gain(row: Row) -> str:
    if row["gain"] is None:
        return "" if row["mode"] == FIXED else "none"
    interval = "" if row["gain_ci95"] is None else f" ± {row['gain_ci95']:.1f}"
    partial = f" ({row['with_gain']} of {row['runs']} runs)" * (row["with_gain"] < row["runs"])
    return f"{row['gain']:.1f}{interval}{partial}"


def _number(value: float | None, digits: str) -> str:
    return "" if value is None else format(value, digits)
