"""From a file to rows that are ready for training: none blocked, each in its part."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedbeam.data import split
from fedbeam.data.array_shape import check_fitted_array
from fedbeam.data.dataset import Dataset, DataShape
from fedbeam.data.drives import with_steps
from fedbeam.data.fit import fitted
from fedbeam.data.reading import read_dataset
from fedbeam.data.seen_rows import SeenRows
from fedbeam.data.sites import by_site, joined, of_sites
from fedbeam.data.split import Part, hash_rows
from fedbeam.errors import InputError
from fedbeam.plurals import counted
from fedbeam.settings.data import ReadSettings, SplitSettings

logger = logging.getLogger(__name__)

_NOTHING_SEEN = SeenRows()
_FOR_DEALING = ("ue", "group", "position")


def without_blocked(dataset: Dataset) -> Dataset:
    """The rows first get their steps, so that those around a blocked one do not seem adjacent."""
    dataset = with_steps(dataset)
    blocked = dataset.blocked()
    if blocked.all():
        raise InputError(f"{dataset.source} has no row with a signal.")
    return dataset.take(~blocked) if blocked.any() else dataset


def without_copies(rows: Dataset, held_back: Dataset) -> Dataset:
    is_copy = np.isin(hash_rows(rows.values), hash_rows(held_back.values))
    if is_copy.all():
        raise InputError(f"Every row of {rows.source} is also in {held_back.source}.")
    return rows.take(~is_copy) if is_copy.any() else rows


def without_seen(rows: Dataset, seen: SeenRows) -> Dataset:
    """Leave out rows that an earlier run trained on, and from a test file its validation rows."""
    is_seen = seen.parts(rows) < rows.columns["split"]
    if is_seen.all():
        raise InputError(f"The model of --init has already seen every row of {rows.source}.")
    if is_seen.any():
        count = counted(is_seen.sum(), "row")
        logger.info("%s: leaving out %s that the model of --init has seen.", rows.source, count)
    return rows.take(~is_seen) if is_seen.any() else rows


def read_part(path: Path, settings: ReadSettings, like: DataShape, part: Part) -> Dataset:
    """Read a file that is all validation or all test, in the training data's conventions."""
    # Files of positions and the like belong to the main file's rows.
    flags = ReadSettings.of(settings).given()
    own = {key: v for key, v in flags.items() if not (isinstance(v, Path) and v.is_file())}
    rows = read_dataset(path, ReadSettings.parse(own), expect=like)
    rows = without_blocked(fitted(rows, like, "the training data"))
    if settings.read_rule > 1:  # A run of release 0.1.0 goes on with the array that it has.
        check_fitted_array(rows)
    return rows.with_column("split", np.full(len(rows), part))


def split_rows(
    dataset: Dataset,
    settings: SplitSettings,
    seen: SeenRows = _NOTHING_SEEN,
    is_agent: bool = False,
) -> Dataset:
    """Leave out blocked rows, add the `split` column unless it is there, and join `--test`.

    `seen` holds the rows that an earlier run has used. They keep the part that they had in it.
    """
    rows = without_blocked(dataset)
    test = None
    if settings.test:
        test = without_seen(read_part(settings.test, settings, rows.shape, Part.TEST), seen)
    if not (sites := by_site(rows)):
        return _with_test_file(_with_parts(rows, settings, seen, is_agent), test)
    tests = of_sites(test, sites) if test else {}
    for name, own in sites.items():
        own = _with_parts(own, settings, seen, is_agent)
        sites[name] = _with_test_file(own, tests.get(name))
    return joined(sites, rows.source)


def _with_parts(rows: Dataset, settings: SplitSettings, seen: SeenRows, is_agent: bool) -> Dataset:
    if settings.test_area_m:
        rows = _with_positions(rows)
    is_stated = "split" in rows.columns and not settings.overrides_stated_split
    parts = rows.columns["split"] if is_stated else split.assign_parts(rows, settings, is_agent)
    return rows.with_column("split", seen.carry_over(rows, parts))


def split_for_agent(dataset: Dataset, settings: SplitSettings) -> Dataset:
    """Split under both rules, since the server has yet to say which one its run has."""
    heard = without_blocked(dataset)
    rows = split_rows(heard, settings, is_agent=True)
    earlier = split_rows(heard, SplitSettings.of(settings, split_rule=1), is_agent=True)
    return rows.with_column("rule_1_split", earlier.columns["split"])


def require_parts(
    dataset: Dataset,
    rows: Dataset,
    needed: set[Part],
    settings: SplitSettings,
    seen: SeenRows = _NOTHING_SEEN,
) -> None:
    """Refuse `rows`, the split of `dataset`, if a part is empty. Name a setting that fills it."""
    empty = [part for part in sorted(needed) if not (rows.columns["split"] == part).any()]
    if not empty:
        return
    names = " or ".join("training" if part == Part.TRAIN else part.name.lower() for part in empty)
    fault = f"{rows.source} gets no {names} rows"
    if "split" in dataset.columns and not settings.overrides_stated_split:
        raise InputError(f"{fault}: its 'split' column has none that can be used.")
    rows = without_blocked(dataset)
    rows = _with_positions(rows) if settings.test_area_m else rows
    side_m, parts_for = split.square_side_m(rows, settings), split.parts_by_seed(rows, settings)
    keys = split.row_keys(rows, side_m)
    units = [name for name in ("group", "position") if name in rows.columns]
    unit = "area" if side_m else [*units, "row"][0]
    fault += f" from its {counted(len(np.unique(keys)), f'distinct {unit}')}"
    fault += ", some of which the model of --init has seen." if seen else "."
    fullness = [
        min(0.5, split.fullness(seen.carry_over(rows, parts_for(seed))))
        for seed in range(split.MAX_SEEDS)
    ]
    remedies = [f"add --split-seed {np.argmax(fullness)}"] if max(fullness) else []
    if side_m:
        remedies.append(f"give a --test-area-m below {side_m:g}")
    if settings.folds and unit == "group":
        remedies.append("give fewer --folds")
    if unit == "position":
        remedies.append("add --position-from none, if these are fixed devices, to split by row")
    remedies.append(
        "give more data"
        if Part.TRAIN in empty or settings.folds
        else "give --validation and --test files"
    )
    raise InputError(f"{fault} To fill every part, {'; or '.join(remedies)}.")


def _with_positions(rows: Dataset) -> Dataset:
    """A row with no fix could lie in any square of the map, so no part can take it."""
    is_known = split.has_position(rows)
    if not is_known.any():
        raise InputError(f"--test-area-m needs positions, and {rows.source} has none.")
    if is_known.all():
        return rows
    count = counted((~is_known).sum(), "row")
    logger.info("%s: --test-area-m leaves out %s with no position.", rows.source, count)
    return rows.take(is_known)


def _with_test_file(rows: Dataset, test: Dataset | None) -> Dataset:
    """The rows' own test part goes to training, and any copy of a test row is left out."""
    if test is None:
        return rows
    if test.values.shape[1:] != rows.values.shape[1:]:
        raise InputError(f"{test.source} and {rows.source} differ in their number of subcarriers.")
    parts = rows.columns["split"]
    rows = rows.with_column("split", np.where(parts == Part.TEST, Part.TRAIN, parts))
    rows = without_copies(rows, test)
    # Some UE must score each test row, so each is dealt as one of the other rows is.
    borrowed = rows.take(np.arange(len(test)) % len(rows)).columns
    theirs = {name: column for name, column in borrowed.items() if name in _FOR_DEALING} | {
        name: test.columns[name]
        for name in borrowed
        if name not in _FOR_DEALING and name in test.columns
    }
    columns = {name: np.concatenate([rows.columns[name], theirs[name]]) for name in theirs}
    if "position" in columns:  # A model and the map get each row's own position, if it has one.
        columns["dealt_position"] = columns["position"].copy()
        width = columns["position"].shape[1]
        own = test.columns.get("position", np.empty((len(test), 0)))[:, :width]
        columns["position"][len(rows) :] = np.nan
        columns["position"][len(rows) :, : own.shape[1]] = own
    return replace(rows, values=np.concatenate([rows.values, test.values]), columns=columns)
