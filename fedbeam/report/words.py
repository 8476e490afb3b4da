"""Numbers, names and results in words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from fedbeam.plurals import counted
from fedbeam.settings.results import CELL_UES
from fedbeam.tasks.metrics import MAX_LOSS_DB

SCORES = {
    "measurements": "measures",
    "stages": "stages",
    "cell_probes": f"probes for {CELL_UES} UEs",
    "gain": "gain",
    "loss_db": "dB lost",
    "top1": "top-1",
    "top3": "top-3",
    "top3_gain": "gain of 3",
    "top3_loss_db": "dB lost of 3",
}
"""The titles of a table of results, in their order."""
DETAILS = {
    **{f"top{k}": f"top-{k}" for k in range(1, 6)},
    **{f"within_{db}db": f"within {db} dB" for db in (1, 3, 10)},
    "rsrp_error_db": "RSRP error in dB",
    "expected_loss_db": "dB expected",
    "confidence": "confidence",
    "calibration_error": "calibration error",
}
COSTS = {
    "comp_time": "computation time",
    "trans_time": "transmission time",
    "comp_load": "computation load",
    "trans_load": "transmission load",
}
_MAX_NAMES = 10
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def score_columns(
    methods: Mapping[str, Mapping[str, Any]], titles: Mapping[str, str]
) -> dict[str, str]:
    """Return the `titles` of the scores that any method has, less one that would repeat another."""
    found = {key for each in methods.values() for key in each if each[key] is not None}
    if all(each.get("cell_probes") == each.get("measurements") for each in methods.values()):
        found.discard("cell_probes")
    return {key: title for key, title in titles.items() if key in found}


def score_format(key: str) -> str:
    """Return the format of a mean. Means of counts have one decimal, dB two, and shares three."""
    if key in ("measurements", "stages", "cell_probes"):
        return ".1f"
    return ".2f" if key.endswith("_db") else ".3f"


def compact(value: float, digits: int = 4) -> str:
    """Return a number such as 0.25, 1200 or 1.5M."""
    if 1e4 <= abs(value) < 1e15:
        unit, prefix = next(pair for pair in _PREFIXES if abs(value) >= pair[0])
        return f"{value / unit:.{digits}g}{prefix}"
    return f"{value + 0.0:.{digits}g}"


def printable(text: str) -> str:
    """Replace what XML or UTF-8 cannot hold, and what would turn the text around it."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def shortened(text: str, most: int) -> str:
    """Cut from the middle, since names that are alike differ at one end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def in_bytes(num_bytes: float) -> str:
    return f"{num_bytes / 1e6:,.1f} MB" if num_bytes >= 1e6 else f"{num_bytes / 1e3:.1f} KB"


def method_title(name: str) -> str:
    words = name.replace("two_", "two-").replace("_plus_", " + ").replace("somp", "SOMP")
    words = words.replace("simulated_model", "simulation alone").replace("ue_alone", "UE alone")
    return words.replace("_", " ")


def the_method(name: str) -> str:
    """Return "the binary tree", but "pointing"."""
    return method_title(name) if name.endswith("ing") else f"the {method_title(name)}"


def measurements(scores: Mapping[str, Any]) -> str:
    count = scores.get("measurements") or 0
    return counted(count, "measurement") if count == int(count) else f"{count:.1f} measurements"


def privacy(summary: Mapping[str, Any]) -> list[str]:
    """Return what differential privacy covers in a run, and what it does to the scores."""
    epsilon, num_private = summary.get("epsilon"), summary.get("private_ues")
    if epsilon:
        words = (
            f"Differential privacy protects each row in the model, at ε = {epsilon:g}, δ = 1e-5."
        )
    elif num_private:
        words = f"Differential privacy protects the rows of only {counted(num_private, 'UE')}."
    else:
        return []
    if summary.get("test_sha256"):  # Only `train` has all the rows.
        words += " The scores are computed on the rows themselves, and are not protected."
    elif error := summary.get("score_error"):
        words += (
            f" Counts and test scores are noised: a gain or top-1 is off by about {error:.2g}, and "
            f"dB lost by {MAX_LOSS_DB * error:.2g}."
        )
    return [words]


def left_out(results: Mapping[str, Any]) -> list[str]:
    """Return the sentences that must come before any score: whose rows it does not stand for."""
    names = [printable(name) for name in results.get("missing_ues") or ()]
    sentences = [results["regrouping"]] if results.get("regrouping") else []
    if set_aside := ", ".join(map(printable, (results.get("set_aside") or ())[:_MAX_NAMES])):
        sentences.append(f"Set aside for harmful updates, and so not learned from: {set_aside}.")
    if not (count := max(results.get("num_missing_ues") or 0, len(names))):
        return sentences
    who, shown = counted(count, "UE"), names[:_MAX_NAMES]
    if shown:
        who += f": {', '.join(shown)}" + (
            f", {more:,} more" if (more := count - len(shown)) else ""
        )
    return [
        f"INCOMPLETE: the scores leave out {who}. The model may serve those far worse.",
        *sentences,
    ]


def verdict(results: Mapping[str, Any]) -> str:
    """Set a model's test gain beside the best that needs no learning, at no more measurements."""
    from fedbeam.tasks.results import best_unlearned, cheapest_better  # These load NumPy.

    def reach(scores: Mapping[str, Any], of_what: str = "") -> str:
        return f"{scores.get('gain') or 0:.1%}{of_what} ({scores.get('loss_db') or 0:.2f} dB lost)"

    test, baselines = results["test"], results["baselines"]
    share = reach(test, " of the best beam's power")
    words = f"From {measurements(test)}, the model reaches {share}."
    if name := best_unlearned([dict(results)]):
        words += (
            " The best baseline with no learning and no more measurements, "
            f"{the_method(name)}, reaches {reach(baselines[name])}."
        )
        if "pointing" in name:
            words += " It needs all UEs' positions and powers in one place."
    if name := cheapest_better(dict(results)):
        better = baselines[name]
        words += f" With {measurements(better)}, {the_method(name)} reaches {reach(better)}."
    return words


def as_text(value: object) -> str:
    """Return a setting as it is written after its flag."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
