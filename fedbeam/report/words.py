"""Numbers, names and results in words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from fedbeam.plurals import counted

SCORES = {
    "measurements": "measures",
    "stages": "stages",
    "gain": "gain",
    "loss_db": "dB lost",
    "top1": "top-1",
    "top3": "top-3",
    "top3_gain": "gain of 3",
    "top3_loss_db": "dB lost of 3",
}
COSTS = {
    "comp_time": "computation time",
    "trans_time": "transmission time",
    "comp_load": "computation load",
    "trans_load": "transmission load",
}
_MAX_NAMES = 10
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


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
    return words.replace("_", " ")


def left_out(results: Mapping[str, Any]) -> list[str]:
    """Return the sentences that must come before any score: whose rows it does not stand for."""
    names = [printable(name) for name in results.get("missing_ues") or ()]
    count, sentences = max(results.get("num_missing_ues") or 0, len(names)), []
    if count:
        shown = names[:_MAX_NAMES]
        shown += [f"{count - len(shown):,} more"] * (0 < len(shown) < count)
        sentences.append(
            f"INCOMPLETE: the scores leave out {counted(count, 'UE')}{': ' * bool(shown)}"
            f"{', '.join(shown)}. The model may serve those far worse."
        )
    return [*sentences, results["regrouping"]] if results.get("regrouping") else sentences


def verdict(results: Mapping[str, Any]) -> str:
    """Set a model's test gain beside the best that needs no learning, at no more measurements."""
    from fedbeam.tasks.results import best_unlearned, cheapest_better  # These load NumPy.

    def reach(scores: Mapping[str, Any], of_what: str = "") -> str:
        return f"{scores.get('gain') or 0:.1%}{of_what} ({scores.get('loss_db') or 0:.2f} dB lost)"

    test, baselines = results["test"], results["baselines"]
    effort = counted(test.get("measurements") or 0, "measurement")
    words = f"From {effort}, the model reaches " + reach(test, " of the best beam's power") + "."
    if name := best_unlearned([dict(results)]):
        words += (
            " The best baseline with no learning and no more measurements, the "
            f"{method_title(name)}, reaches {reach(baselines[name])}."
        )
    if name := cheapest_better(dict(results)):
        effort = counted(baselines[name]["measurements"], "measurement")
        words += f" With {effort}, the {method_title(name)} reaches {reach(baselines[name])}."
    return words


def as_text(value: object) -> str:
    """Return a setting as it is written after its flag."""
    if isinstance(value, list):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
