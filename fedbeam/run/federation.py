"""Reads, splits and partitions the rows of a run that is trained on one machine."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from fedbeam.bundle.manifest import SearchSpec
from fedbeam.data.dataset import Dataset
from fedbeam.data.fit import describe_beams, with_beams
from fedbeam.data.partition import count_ues, deal, deal_site, ues_at_each_site
from fedbeam.data.prepare import read_part, require_parts, split_rows, without_copies, without_seen
from fedbeam.data.reading import read_dataset
from fedbeam.data.seen_rows import INHERITED_FILE, SEEN_FILE, SeenRows, lineage, read_seen_rows
from fedbeam.data.sites import by_site, of_sites, site_rows, without_sites
from fedbeam.data.split import Part, fingerprint, hash_rows, rows_of
from fedbeam.data.synthetic import generate
from fedbeam.data.warnings import warn_if_drowned, warn_if_planar
from fedbeam.errors import InputError
from fedbeam.files import SETTINGS_FILE
from fedbeam.plurals import counted
from fedbeam.radio.probes import spread_beams
from fedbeam.run.bundles import read_bundle
from fedbeam.run.folder import read_summary
from fedbeam.run.planning import resolve, resumed_bundle, with_parents_split_rule
from fedbeam.seeds import stream
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.config import load_settings

logger = logging.getLogger(__name__)

_PAPER_BEAMS = 360
_PAPER_SNR_DB = 5.0


@dataclass(frozen=True, kw_only=True)
class Federation:
    """The rows of a run, split into parts and partitioned among its UEs.

    Attributes:
        edges: the names of each edge's UEs.
        validation: the rows that the servers validate on, if they hold any.
        inherited: the rows that the starting model has seen in earlier runs.
        sites: if the data has sites, each as a federation of its own. They are then the edges.
    """

    rows: Dataset
    ues: dict[str, Dataset]
    edges: dict[str, list[str]]
    validation: Dataset | None
    num_blocked: int
    inherited: SeenRows
    sites: dict[str, "Federation"] = field(default_factory=dict)

    def for_root(self, settings: TrainSettings) -> TrainSettings:
        """With sites, `ues` counts those of one site. The root waits for those of all."""
        if not self.sites:
            return settings
        return TrainSettings.of(settings, ues=len(self.ues), edges=len(self.sites))

    def for_edge(self, name: str, settings: TrainSettings) -> tuple[TrainSettings, Dataset | None]:
        """Return an edge's settings, and the rows that it validates on, if it holds any."""
        own = TrainSettings.of(settings, metrics=None, ues=len(self.edges[name]))
        if site := self.sites.get(name):
            return TrainSettings.of(own, validation=None), site.validation
        return own, self.validation

    def fingerprint(self) -> str:
        return fingerprint(self.rows, self.validation)

    def seen_rows(self, settings: TrainSettings) -> SeenRows:
        """Return the rows that the model will have seen when this run is over."""
        keys, parts = hash_rows(self.rows.values), self.rows.columns["split"]
        train, validation, test = (keys[parts == part] for part in Part)
        on_server = hash_rows(self.validation.values) if self.validation else validation
        own_test = test[:0] if settings.test else test
        return self.inherited | SeenRows(
            train, np.union1d(validation, on_server), validation, own_test
        )

    def row_counts(self) -> dict[str, int]:
        counts = np.bincount(self.rows.columns["split"], minlength=len(Part))
        by_part = {f"{part.name.lower()}_rows": int(counts[part]) for part in Part}
        if self.validation is not None:  # The servers' rows replace the UEs' validation rows.
            by_part["validation_rows"] = len(self.validation)
        return by_part | {"blocked_rows": self.num_blocked}


def gather_federation(settings: TrainSettings) -> tuple[TrainSettings, Federation]:
    """Read or generate the rows, and partition them. Fill in the defaults that depend on them."""
    settings = with_parents_split_rule(settings)
    model = resumed_bundle(settings) or settings.bundle or settings.init
    settings, federation = _gather(settings, _inherited_rows(settings), model)
    counts = federation.row_counts()
    logger.info(
        "%s: %s training, %s validation and %s on %s; %s left out.",
        federation.rows.source,
        f"{counts['train_rows']:,}",
        f"{counts['validation_rows']:,}",
        counted(counts["test_rows"], "test row"),
        counted(len(federation.ues), "UE")
        + (f" at {counted(len(federation.sites), 'site')}" if federation.sites else ""),
        counted(counts["blocked_rows"], "blocked row"),
    )
    if not (settings.bundle or settings.init):  # A stored model already knows its array.
        warn_if_planar(federation.rows)
    warn_if_drowned(federation.rows, settings.noise_floor_db)
    return settings, federation


def stored_federation(run: Path) -> tuple[TrainSettings, Federation]:
    """Read the data of a run of `train` again, and split it as that run did."""
    if not (run / SEEN_FILE).is_file():
        raise InputError(f"{run} holds no finished run of `fedbeam train`.")
    if "has_own_model" in (read_summary(run) or {}):  # A site's rows are those of its parent run.
        settings, whole = stored_federation((run := run.resolve()).parents[1])
        if run.name not in whole.sites:
            raise InputError(f"{whole.rows.source} has no site {run.name}.")
        return settings, whole.sites[run.name]
    settings = load_settings(TrainSettings, run / SETTINGS_FILE, {})
    return _gather(settings, read_seen_rows(run / INHERITED_FILE), run)


def _gather(
    settings: TrainSettings, inherited: SeenRows, model: Path | None
) -> tuple[TrainSettings, Federation]:
    if settings.data is None:
        dataset = generate(settings, settings, settings.ues, settings.seed)
        settings = settings.with_defaults(_paper_defaults(settings, dataset))
    else:
        dataset = _with_beams_to_learn(read_dataset(settings.data, settings), settings, model)
    if len(site_rows(dataset)) == 1 and settings.site_from is None:
        dataset = without_sites(dataset)  # Many a log states its one site on every line.
    rows, validation = _hold_back(dataset, settings, inherited)
    needed = {Part.TRAIN, Part.TEST} if settings.validation else set(Part)
    require_parts(dataset, rows, needed, settings, inherited)
    num_blocked, by_drive = int(dataset.blocked().sum()), _uses_time(settings, model)
    undealt = Federation(
        rows=rows,
        ues={},
        edges={},
        validation=validation,
        num_blocked=num_blocked,
        inherited=inherited,
    )
    if "site" in rows.columns:
        return _deal_to_sites(undealt, dataset, settings, by_drive)
    settings = settings.with_defaults({"ues": count_ues(rows) or settings.ues})
    _check_counts(settings)
    ues = deal(rows, settings.ues, by_drive)
    edges = _group(list(ues), settings.edges, settings.seed)
    return settings, replace(undealt, ues=ues, edges=edges)


def _deal_to_sites(
    whole: Federation, dataset: Dataset, settings: TrainSettings, by_drive: bool
) -> tuple[TrainSettings, Federation]:
    """A site validates on the server's rows only if those say that they are its own."""
    if settings.edges:
        raise InputError(
            f"Each site of {dataset.source} is an edge. Leave out --edges, or add --site-from none."
        )
    rows, held = by_site(whole.rows), whole.validation
    settings = settings.with_defaults({"ues": ues_at_each_site(rows.values())})
    validation = of_sites(held, rows) if held and "site" in held.columns else {}
    is_blocked, sites = dataset.blocked(), {}
    for name, own in site_rows(dataset).items():
        if name not in rows:
            raise InputError(f"The site {name} of {dataset.source} has no row with a signal.")
        sites[name] = replace(
            whole,
            rows=rows[name],
            ues=deal_site(name, rows[name], settings.ues, by_drive),
            validation=validation.get(name),
            num_blocked=int(is_blocked[own].sum()),
        )
    ues = {ue: rows for site in sites.values() for ue, rows in site.ues.items()}
    if len(ues) < sum(len(site.ues) for site in sites.values()) or ues.keys() & sites.keys():
        raise InputError(f"The sites and UEs of {dataset.source} do not give distinct names.")
    edges = {name: list(site.ues) for name, site in sites.items()}
    whole = replace(whole, ues=ues, edges=edges, sites=sites)
    _check_counts(whole.for_root(settings))
    return settings, whole


def _uses_time(settings: TrainSettings, model: Path | None) -> bool:
    search = read_bundle(model).manifest.spec.search if model else None
    return (search or SearchSpec(use=settings.use, ahead=settings.ahead)).uses_time


def _with_beams_to_learn(dataset: Dataset, settings: TrainSettings, model: Path | None) -> Dataset:
    """Return the dataset with the beams of the stored `model`, if there is one.

    For a new model, drop the beams that are never heard, if a probe would fall on one of them.
    """
    if not dataset.beam_names:
        return dataset
    if model:
        stored = read_bundle(model).beam_names
        return with_beams(dataset, stored, f"the model of {model}") if stored else dataset
    is_heard = dataset.values.max(axis=0) > -np.inf
    num_probes = resolve(settings, dataset.shape).probes or 1
    if settings.beams or settings.read_rule == 1 or is_heard.sum() < num_probes:
        return dataset
    if is_heard[spread_beams(is_heard.shape, num_probes)].all():
        return dataset
    heard, never = (tuple(compress(dataset.beam_names, mask)) for mask in (is_heard, ~is_heard))
    logger.info("Leaving out the beams that are never heard: %s.", describe_beams(never))
    return with_beams(dataset, heard, "the model")


def _inherited_rows(settings: TrainSettings) -> SeenRows:
    """Return the rows that the starting model has seen, in all the runs that it comes from."""
    if resumed := resumed_bundle(settings):
        return read_seen_rows(resumed.with_name(INHERITED_FILE))
    if not settings.init:  # The bundle of a run with --init holds what its parent has learned.
        if not (bundle := settings.bundle):
            return SeenRows()
        return read_seen_rows((bundle if bundle.is_dir() else bundle.parent) / INHERITED_FILE)
    seen = SeenRows()
    for run in lineage(settings.init):
        if run != settings.init and not run.is_dir():
            logger.warning("%s is gone, so the rows that it trained on may be tested on.", run)
        record = read_seen_rows(run / SEEN_FILE)
        seen |= record | read_seen_rows(run / INHERITED_FILE)
        if record and not (len(record.split_validation) or len(record.split_test)):
            with suppress(InputError):  # A record of format 1 lacks the test rows.
                stored, federation = stored_federation(run)
                seen |= federation.seen_rows(stored)
    return seen


def _hold_back(
    dataset: Dataset, settings: TrainSettings, seen: SeenRows
) -> tuple[Dataset, Dataset | None]:
    """Return the UEs' rows, and those that the servers validate on. No row is in two parts."""
    if settings.validation is None:
        rows = split_rows(dataset, settings, seen)
        # With images, the root and the edges all validate on the pooled validation rows.
        is_pooled = rows.kind == "image" and not settings.epsilon
        return rows, rows.take(rows_of(rows, Part.VALIDATION)) if is_pooled else None
    validation = read_part(settings.validation, settings, dataset.shape, Part.VALIDATION)
    validation = without_seen(validation, seen)
    rows = split_rows(without_copies(dataset, validation), settings, seen)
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


def _group(names: list[str], num_edges: int, seed: int) -> dict[str, list[str]]:
    """Sort the UEs at random into equal groups."""
    order = stream(seed, "edges").permutation(len(names))
    return {f"edge{n}": [names[i] for i in order[n::num_edges]] for n in range(num_edges)}
