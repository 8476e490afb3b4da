"""A UE's rows, from a file or from a folder in which files keep arriving."""

import logging
import time
from contextlib import suppress
from pathlib import Path

from fedbeam.data.array_shape import check_array
from fedbeam.data.dataset import Column, Dataset, DataShape
from fedbeam.data.images import read_images
from fedbeam.data.prepare import split_for_agent
from fedbeam.data.reading.assembly import Reading, read, read_records
from fedbeam.data.reading.records import Record, find_records
from fedbeam.errors import InputError
from fedbeam.plurals import counted
from fedbeam.settings.commands import AgentSettings

logger = logging.getLogger(__name__)

# A half-written table can look whole, so a file must not have grown for this long.
_STEADY_S = 1.0
# All of an agent's rows are one UE's, at the site that it dials.
_UNUSED: tuple[Column, ...] = ("ue", "site")

Stamps = dict[Path, tuple[int, float]]
"""Each file's size, and the time of its last change."""


class LocalDataset:
    """The rows that a UE holds now, split into parts so that new rows move no old ones."""

    rows: Dataset
    counts: dict[str, int]

    def __init__(self, name: str, settings: AgentSettings) -> None:
        self._name, self._settings, self._path = name, settings, settings.data
        self._read_before: list[Record] = []
        self._stamps = _stamps(self._path)
        self._read()

    def refresh(self) -> Dataset:
        """Read again if any file has changed. If that fails, keep the earlier rows."""
        if (stamps := _stamps(self._path)) != self._stamps:
            self._stamps = stamps
            try:
                self._read()
            except (InputError, OSError) as error:
                logger.warning("%s Keeping the rows that were read before.", error)
        return self.rows

    def _read(self) -> None:
        path, settings = self._path, self._settings
        if not (dataset := read_images(path)):
            reading = self._read_folder() if path.is_dir() else read(path, settings, unused=_UNUSED)
            dataset = reading.announce()
        check_array(dataset)
        if settings.epsilon and dataset.omits_unheard:
            raise InputError(
                f"{path} names only the beams that it has heard, which would tell the server of "
                "single rows. Under --epsilon, list all the beams with --beam-names."
            )
        self.rows = split_for_agent(dataset, settings)
        self.counts = {"rows": len(self.rows), "blocked_rows": int(dataset.blocked().sum())}
        held, blocked = map(counted, self.counts.values(), ("row", "blocked row"))
        logger.info("%s holds %s; %s left out.", self._name, held, blocked)

    def _read_folder(self) -> Reading:
        records = self._steady(find_records(self._path, self._settings.files))
        try:
            reading = self._join(records)
        except InputError:
            if not (records := self._readable(records)):
                raise
            reading = self._join(records)
        self._read_before = records
        return reading

    def _steady(self, records: list[Record]) -> list[Record]:
        """Return the records whose files are not growing, after watching any that are new."""
        newest = max((changed_at for _, changed_at in self._stamps.values()), default=0)
        time.sleep(min(_STEADY_S, max(0, newest + _STEADY_S - time.time())))
        now = _stamps(self._path)
        growing = {file for file in now if now[file] != self._stamps.get(file)}
        steady = []
        for record in records:
            if growing.isdisjoint((record.path, record.imag, *record.columns.values())):
                steady.append(record)
            else:
                logger.warning("Skipping %s for now: it is still being written.", record.path)
        if not steady:
            raise InputError(f"Every data file in {self._path} is still being written.")
        return steady

    def _readable(self, records: list[Record]) -> list[Record]:
        """Return the records that can be read and hold the same kind of data as earlier ones."""
        earlier = [each for each in self._read_before if each in records and self._shape(each)][:1]
        expect = next(filter(None, map(self._shape, earlier or records)), None)
        readable = []
        for record in records if expect else ():
            try:
                self._join([*earlier, record], expect)
                readable.append(record)
            except InputError as error:
                logger.warning("Skipping %s for now: %s", record.path, error)
        return readable

    def _shape(self, record: Record) -> DataShape | None:
        with suppress(InputError):
            return self._join([record]).dataset.shape
        return None

    def _join(self, records: list[Record], expect: DataShape | None = None) -> Reading:
        return read_records(self._path, records, self._settings, expect, unused=_UNUSED)


def _stamps(path: Path) -> Stamps:
    stamps = {}
    for file in (path, *path.glob("*")):
        with suppress(OSError):  # The file may have been renamed just now.
            if file.is_file():
                stamps[file] = (status := file.stat()).st_size, status.st_mtime
    return stamps
