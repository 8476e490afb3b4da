"""The table of a run's sites, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedbeam.report.figures import Table
from fedbeam.report.words import SCORES, method_title

Sites = Mapping[str, Mapping[str, Any]]
Row = dict[str, str | int | float | None]
_MEASUREMENTS = "model measures", "alone measures"


def site_table(sites: Sites) -> Table:
    rows = _rows(sites)
    title = f"Each site, worst first, as {SCORES[site_score(sites)]} on its own test rows"
    formats = dict.fromkeys(scored_columns(rows), ".3f") | dict.fromkeys(_MEASUREMENTS, ".1f")
    return Table(stem="sites", title=title, rows=rows, formats=formats)


def _rows(sites: Sites) -> list[Row]:
    """Return a row for each site, worst first: its model's loss, beside each comparison's."""
    from fedbeam.tasks.beams import CENTRAL, SHARED, SIMULATED, SITE_ALONE, UE_ALONE  # NumPy
    from fedbeam.tasks.results import best_unlearned, worst_first

    score = site_score(sites)
    unlearned = best_unlearned([dict(site) for site in sites.values() if site["test"]])
    wanted = SHARED, SITE_ALONE, UE_ALONE, CENTRAL, SIMULATED, unlearned
    methods = [m for m in wanted if m and any(m in site["baselines"] for site in sites.values())]
    rows, is_search = [], _is_search(sites)
    for name, site in worst_first({name: dict(site) for name, site in sites.items()}).items():
        test = site["test"] or {"rows": 0}
        row: Row = {"site": name, "test rows": test["rows"]}
        if (is_own := site.get("has_own_model")) is None:  # A cloud never sees a site's own model.
            row[method_title(SHARED)] = test.get(score)
        else:
            row |= {"kept": "own" if is_own else "shared", "model": test.get(score)}
        others = {method_title(m): site["baselines"].get(m, {}).get(score) for m in methods}
        rows.append(row | others | (_measurements(site) if is_search else {}))
    return rows


def scored_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the columns of that table which hold the score of a method."""
    return [key for key in rows[0] if key not in ("site", "test rows", "kept", *_MEASUREMENTS)]


def _is_search(sites: Sites) -> bool:
    """A search can buy a lower loss with more measurements, so those must be shown too."""
    tests = (site["test"] for site in sites.values() if site["test"])
    return any((test.get("stages") or 0) > 1 for test in tests)


def _measurements(site: Mapping[str, Any]) -> Row:
    from fedbeam.tasks.beams import SITE_ALONE

    scored = site["test"] or {}, site["baselines"].get(SITE_ALONE)
    pairs = zip(_MEASUREMENTS, scored, strict=True)
    return {key: scores.get("measurements") for key, scores in pairs if scores is not None}


def site_score(sites: Sites) -> str:
    """Images have no dB to lose."""
    tests = (site["test"] or {} for site in sites.values())
    return "top1" if any(test and test["loss_db"] is None for test in tests) else "loss_db"
