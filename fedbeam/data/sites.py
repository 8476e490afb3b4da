"""The sites of a dataset. A site is one base station, with the rows of the UEs that it serves."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.errors import InputError
from fedbeam.files import portable_name
from fedbeam.ndarrays import Array, IntArray

MAX_SITES = 1000
# With a UE's own name behind it, a site's must still fit into the 64 characters of a client's.
_MAX_NAME_LENGTH = 48


def site_rows(dataset: Dataset) -> dict[str, IntArray]:
    """Return the numbers of each site's rows, by the site's name; nothing if the data has no sites.

    A site's name is its label, changed as little as it takes to name a folder and a server.
    """
    if "site" not in dataset.columns:
        return {}
    labels, site_of_row = np.unique(dataset.columns["site"], return_inverse=True)
    if len(labels) > MAX_SITES:
        raise InputError(
            f"{dataset.source} names {len(labels):,} sites, over the limit of {MAX_SITES:,}. "
            "If that column holds no base stations, add --site-from none."
        )
    rows = np.split(np.argsort(site_of_row, kind="stable"), np.bincount(site_of_row).cumsum()[:-1])
    return dict(zip(_names(labels, dataset.source), rows, strict=True))


def by_site(dataset: Dataset) -> dict[str, Dataset]:
    """Return each site's rows as a dataset with no sites, by name."""
    return {
        name: replace(without_sites(dataset).take(rows), source=f"site {name} of {dataset.source}")
        for name, rows in site_rows(dataset).items()
    }


def of_sites(held_back: Dataset, sites: Collection[str]) -> dict[str, Dataset]:
    """Return a test or validation file's rows by site. It must name only `sites`, if any."""
    own = by_site(held_back)
    if not own and len(sites) == 1:
        return dict.fromkeys(sites, held_back)
    if not own:
        raise InputError(f"{held_back.source} needs a 'site' column, as the training data has.")
    if unknown := own.keys() - sites:
        raise InputError(
            f"{held_back.source} has rows of the site {min(unknown)}, which the training data "
            "lacks. To score a site that took no part, use `fedbeam evaluate`."
        )
    return own


def without_sites(dataset: Dataset) -> Dataset:
    return replace(dataset, columns={k: v for k, v in dataset.columns.items() if k != "site"})


def joined(sites: dict[str, Dataset], source: str) -> Dataset:
    """Undo `by_site`. Only the columns that all sites have are kept."""
    first, *others = parts = list(sites.values())
    shared = [name for name in first.columns if all(name in each.columns for each in others)]
    columns = {name: np.concatenate([each.columns[name] for each in parts]) for name in shared}
    columns["site"] = np.repeat(list(sites), [len(each) for each in parts])
    values = np.concatenate([each.values for each in parts])
    return replace(first, values=values, columns=columns, source=source)


def _names(labels: Array, source: str) -> Iterable[str]:
    """Some file systems ignore letter case, so no two names may differ in that alone."""
    names: dict[str, tuple[str, str]] = {}
    for label in map(str, labels):
        name = portable_name(re.sub(r"^\W|[^\w .@+-]", "_", label[:_MAX_NAME_LENGTH]))
        if (taken := names.setdefault(name.casefold(), (name, label)))[1] != label:
            raise InputError(
                f"{source} has the sites {taken[1]!r} and {label!r}, which would share the folder "
                f"sites/{name}. If they are one site, spell it one way; if not, rename one."
            )
    return (name for name, _ in names.values())
