"""The results of a run of `train` with sites: each site's own, and those of all sites together."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedbeam.bundle.bundle import Bundle
from fedbeam.data.seen_rows import SEEN_FILE
from fedbeam.errors import FedbeamError
from fedbeam.evaluation.pooled_training import PooledTraining
from fedbeam.files import BUNDLE_FILE
from fedbeam.run.central import central_results, describe_test_rows
from fedbeam.run.federation import Federation
from fedbeam.run.folder import RunFolder, Summary, read_summary
from fedbeam.run.site import site_path
from fedbeam.settings.commands import TrainSettings
from fedbeam.tasks.beams import SHARED
from fedbeam.tasks.results import Results, merge_tables, worst_first

_ADDED_UP = ("uplink_bytes", "downlink_bytes", "late", "rejected", "bounded", "train_seconds")
_OF_EACH_SITE = ("test", "baselines", "has_own_model", "train_rows", "validation_rows", "test_rows")


def site_results(
    shared: Summary,
    settings: TrainSettings,
    federation: Federation,
    bundle: Bundle,
    folder: RunFolder,
    central: PooledTraining | None,
) -> Summary:
    """Return the cloud's summary, with the scores of the models that the sites' UEs now hold.

    Each site is compared with its own baselines, and its folder gets those results too.
    """
    seen = federation.seen_rows(settings)  # Through the shared model, each site has seen them all.
    sites, fittings = dict[str, Summary](), list[Summary]()
    for name, site in federation.sites.items():
        own = RunFolder(site_path(folder.path, name), folder.lock)
        fitting = _fitting(name, own)
        summary: Summary = (fitting or shared | {"has_own_model": False}) | site.row_counts()
        if summary["test_rows"]:
            summary |= describe_test_rows(settings, site.rows)
            summary = central_results(summary, settings, site, bundle, own, central)
        else:
            summary |= {"test": None, "baselines": {}}
        if before := shared.get("sites", {}).get(name, {}).get("test"):
            summary = merge_tables(summary, {"baselines": {SHARED: before}})
        seen.save(own.path / SEEN_FILE, str(summary["parameters_sha256"]))
        sites[name] = summary
        if fitting:
            own.write_summary(summary)
            fittings.append(fitting)
    brief = {name: {key: each[key] for key in _OF_EACH_SITE} for name, each in sites.items()}
    return (
        shared
        | {key: shared[key] + sum(each[key] for each in fittings) for key in _ADDED_UP}
        | _over_all_sites(list(sites.values()))
        | {"sites": worst_first(brief), "curves": {}, "searches": {}}
    )


def _fitting(name: str, folder: RunFolder) -> Summary | None:
    """Return the summary of a site's fitting, or None if it had no need of one."""
    summary = read_summary(folder.path)
    if not folder.model.exists() or (summary is None and (folder.path / BUNDLE_FILE).exists()):
        raise FedbeamError(f"The site {name} has not finished. Add --resume to go on.")
    return summary


def _over_all_sites(tables: Sequence[Results]) -> Results:
    """Return the means over all sites' test rows, of the methods that every site has scored."""
    scored = [each for each in tables if each["test"]]
    if not scored:
        return {"test": None, "baselines": {}}
    first = scored[0]
    merged = {
        "test": _mean_scores([each["test"] for each in scored]),
        "baselines": {
            method: _mean_scores([each["baselines"][method] for each in scored])
            for method in first["baselines"]
            if all(method in each["baselines"] for each in scored)
        },
    }
    if "by_snr" in first:
        bands = dict.fromkeys(band for each in scored for band in each["by_snr"])
        merged["by_snr"] = {
            band: _over_all_sites(
                [each["by_snr"][band] for each in scored if band in each["by_snr"]]
            )
            for band in bands
        }
    return merged


def _mean_scores(scores: Sequence[Mapping[str, Any]]) -> Results:
    num_rows = sum(each["rows"] for each in scores)
    means: Results = {}
    for key in scores[0]:
        if any(each.get(key) is None for each in scores):
            means[key] = None
        elif key in ("rows", "ues"):
            means[key] = sum(each[key] for each in scores)
        elif len({each[key] for each in scores}) == 1:
            means[key] = scores[0][key]
        else:
            means[key] = sum(each[key] * each["rows"] for each in scores) / num_rows
    return means
