"""The table of a run's sites, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from fedbeam.report.words import SCORES, method_title

Sites = Mapping[str, Mapping[str, Any]]
Row = dict[str, str | int | float | None]


def site_table(sites: Sites) -> list[Row]:
    """Return a row for each site, worst first: its model's loss, beside each comparison's."""
    from fedbeam.tasks.beams import CENTRAL, SHARED, SIMULATED, SITE_ALONE, UE_ALONE  # NumPy
    from fedbeam.tasks.results import best_unlearned, worst_first

    score = site_score(sites)
    unlearned = best_unlearned([dict(site) for site in sites.values() if site["test"]])
    wanted = SHARED, SITE_ALONE, UE_ALONE, CENTRAL, SIMULATED, unlearned
    methods = [m for m in wanted if m and any(m in site["baselines"] for site in sites.values())]
    rows = []
    for name, site in worst_first({name: dict(site) for name, site in sites.items()}).items():
        test = site["test"] or {"rows": 0}
        row: Row = {"site": name, "test rows": test["rows"]}
        if (is_own := site.get("has_own_model")) is None:  # A cloud never sees a site's own model.
            row[method_title(SHARED)] = test.get(score)
        else:
            row |= {"kept": "own" if is_own else "shared", "model": test.get(score)}
        others = {method_title(m): site["baselines"].get(m, {}).get(score) for m in methods}
        rows.append(row | others)
    return rows


def site_table_title(sites: Sites) -> str:
    return f"Each site, worst first, as {SCORES[site_score(sites)]} on its own test rows"


def site_score(sites: Sites) -> str:
    """Images have no dB to lose."""
    tests = (site["test"] or {} for site in sites.values())
    return "top1" if any(test and test["loss_db"] is None for test in tests) else "loss_db"
