"""Who holds which rows in a run that is trained on one machine."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.partition import count_ues, deal
from fedbeam.data.prepare import read_part, split_rows, without_copies
from fedbeam.data.reading import read_dataset
from fedbeam.data.split import Part, fingerprint, rows_of
from fedbeam.data.synthetic import generate
from fedbeam.data.warnings import warn_if_drowned, warn_if_planar
from fedbeam.errors import InputError
from fedbeam.plurals import counted
from fedbeam.seeds import stream
from fedbeam.settings.commands import TrainSettings

logger = logging.getLogger(__name__)

_PAPER_BEAMS = 360
_PAPER_SNR_DB = 5.0


@dataclass(frozen=True, kw_only=True)
class Federation:
    """`edges` lists the UEs of each edge. `validation` is held by the servers, if by anyone."""

    rows: Dataset
    ues: dict[str, Dataset]
    edges: dict[str, list[str]]
    validation: Dataset | None
    num_blocked: int

    def fingerprint(self) -> str:
        return fingerprint(self.rows, self.validation)

    def row_counts(self) -> dict[str, int]:
        counts = np.bincount(self.rows.columns["split"], minlength=len(Part))
        by_part = {f"{part.name.lower()}_rows": int(counts[part]) for part in Part}
        if self.validation is not None:  # It stands in for the UEs' own.
            by_part["validation_rows"] = len(self.validation)
        return by_part | {"blocked_rows": self.num_blocked}


def gather_federation(settings: TrainSettings) -> tuple[TrainSettings, Federation]:
    """Read or draw the rows and deal them. Also return the settings, with the data's defaults."""
    if settings.data is None:
        dataset = generate(settings, settings, settings.ues, settings.seed)
        settings = settings.with_defaults(_paper_defaults(settings, dataset))
    else:
        dataset = read_dataset(settings.data, settings)
    rows, validation = _hold_back(dataset, settings)
    settings = settings.with_defaults({"ues": count_ues(rows) or settings.ues})
    _check_counts(settings)
    ues = deal(rows, settings.ues)
    federation = Federation(
        rows=rows,
        ues=ues,
        edges=_group(list(ues), settings.edges, settings.seed),
        validation=validation,
        num_blocked=int(dataset.blocked().sum()),
    )
    _check_parts(federation)
    if not (settings.bundle or settings.init):  # Those bring their own array.
        warn_if_planar(rows)
    warn_if_drowned(rows, settings.noise_floor_db)
    return settings, federation


def _hold_back(dataset: Dataset, settings: TrainSettings) -> tuple[Dataset, Dataset | None]:
    """Return the UEs' rows, and those that the servers validate on. No row is in two parts."""
    if settings.validation is None:
        rows = split_rows(dataset, settings)
        # Cloud and edges judge their image models on one common set.
        return rows, rows.take(rows_of(rows, Part.VALIDATION)) if rows.kind == "image" else None
    validation = read_part(settings.validation, settings, dataset.shape, Part.VALIDATION)
    rows = split_rows(without_copies(dataset, validation), settings)
    if settings.test:
        test = replace(rows.take(rows_of(rows, Part.TEST)), source=str(settings.test))
        validation = without_copies(validation, test)
    return rows, validation


def _paper_defaults(settings: TrainSettings, dataset: Dataset) -> dict[str, object]:
    defaults: dict[str, object] = {}
    is_line = "x" not in str(dataset.conventions.array)
    if is_line and settings.given().get("codebook", "angle") == "angle":
        defaults |= {"codebook": "angle", "beams": _PAPER_BEAMS}
    if "snr_db" not in settings.given():
        defaults |= {"snr_db": _PAPER_SNR_DB, "train_snr_db": settings.train_snr_db}
    return defaults


def _check_counts(settings: TrainSettings) -> None:
    for flag, count in (("--participants", settings.participants), ("--edges", settings.edges)):
        if count and count > settings.ues:
            raise InputError(f"{flag} {count} is more than the {counted(settings.ues, 'UE')}.")
    if not settings.edges and (settings.edge_rounds > 1 or settings.edges_run_to_target):
        raise InputError("--edge-rounds and --tune-mode need --edges.")


def _check_parts(federation: Federation) -> None:
    counts = federation.row_counts()
    if not counts["test_rows"] or not counts["validation_rows"]:
        raise InputError(
            f"{federation.rows.source} has too few distinct rows, groups or areas to hold some "
            "back for both validation and test."
        )
    logger.info(
        "%s: %s training, %s validation and %s on %s; %s left out.",
        federation.rows.source,
        f"{counts['train_rows']:,}",
        f"{counts['validation_rows']:,}",
        counted(counts["test_rows"], "test row"),
        counted(len(federation.ues), "UE"),
        counted(counts["blocked_rows"], "blocked row"),
    )


def _group(names: list[str], num_edges: int, seed: int) -> dict[str, list[str]]:
    """Deal the UEs at random into equal groups."""
    order = stream(seed, "edges").permutation(len(names))
    return {f"edge{n}": [names[i] for i in order[n::num_edges]] for n in range(num_edges)}
