"""Which files to read, and which of them describe the same rows."""

import fnmatch
import re
from dataclasses import dataclass, field
from pathlib import Path

from fedbeam.data.dataset import Column
from fedbeam.data.reading import names
from fedbeam.data.reading.formats import SUFFIXES
from fedbeam.errors import InputError, require_path

MAX_FILES = 100_000

_DEEPSENSE = re.compile(r"(scenario\d+)_(\w+?)(_\d+-\d+\.npy)")
_NO_DATA = re.compile(r"\.|~\$|(readme|licen[cs]e|notes?)\.txt", re.IGNORECASE)
_DEEPSENSE_COLUMNS: dict[Column, str] = {"position": "unit2_loc", "group": "seq_index"}
_DATA_WORDS = names.CHANNEL_WORDS | names.POWER_WORDS | {"real", "re", "data"}

Key = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Record:
    """A file of data, and the files beside it that say more of the same rows."""

    path: Path
    imag: Path | None = None
    columns: dict[Column, Path] = field(default_factory=dict)

    @property
    def scenario(self) -> str | None:
        """The DeepSense scenario. Each numbers its drives from 1."""
        match = _DEEPSENSE.fullmatch(self.path.name)
        return match[1] if match else None


def find_records(path: Path, pattern: str | None = None) -> list[Record]:
    """Return a file with its companions, or every such record of a folder in natural order."""
    if not require_path(path).is_dir():
        return [_record(path, {})]
    files = [file for file in _data_files(path) if not _is_companion(file)]
    column_files: dict[Key, dict[Column, Path]] = {}
    for file in files:
        if not _is_text(file) and (named := _column_of(file)):
            column_files.setdefault(named[1], {})[named[0]] = file
    chosen = [file for file in files if fnmatch.fnmatch(file.name, pattern or "*")]
    # Beside other files, a .txt is more often a note than a table.
    chosen = [file for file in chosen if not _is_text(file)] or chosen
    data = [file for file in chosen if not _column_of(file)]
    for_only_file = column_files.get((), {}) if len(data) == 1 else {}
    columns = {file: for_only_file | column_files.get(_key(file), {}) for file in data}
    claimed = {file for found in columns.values() for file in found.values()}
    records = [_record(file, columns.get(file, {})) for file in chosen if file not in claimed]
    if not records:
        wanted = f"match --files {pattern}" if pattern else f"end in {', '.join(SUFFIXES)}"
        raise InputError(f"{path} holds no files of channels or powers that {wanted}.")
    return records


def deepsense_sibling(path: Path, kind: str) -> Path | None:
    """Return the file of another kind, such as `unit2_loc`, from the same DeepSense scenario."""
    match = _DEEPSENSE.fullmatch(path.name)
    sibling = path.with_name(f"{match[1]}_{kind}{match[3]}") if match else None
    return sibling if sibling and sibling != path and sibling.is_file() else None


def _data_files(folder: Path) -> list[Path]:
    files = []
    for file in folder.iterdir():
        is_data = file.suffix.lower() in SUFFIXES and not _NO_DATA.match(file.name)
        if is_data and file.is_file():
            files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(f"{folder} is over the limit of {MAX_FILES:,} files.")
    return sorted(files, key=lambda file: names.natural_order(file.name))


def skipped_texts(folder: Path, records: list[Record]) -> list[Path]:
    """Return the .txt files of a folder that were passed over for its other files."""
    is_mixed = folder.is_dir() and not _is_text(records[0].path)
    return list(filter(_is_text, _data_files(folder))) if is_mixed else []


def _is_text(file: Path) -> bool:
    return file.suffix.lower() == ".txt"


def _record(path: Path, columns: dict[Column, Path]) -> Record:
    siblings = {
        column: sibling
        for column, kind in _DEEPSENSE_COLUMNS.items()
        if (sibling := deepsense_sibling(path, kind))
    }
    real, imag = _parts(path) or (path, None)
    return Record(path=real, imag=imag, columns=columns | siblings)


def _parts(path: Path) -> tuple[Path, Path] | None:
    """Return the real and the imaginary file, if this is one of such a pair."""
    part = names.part_of(path.stem)
    if part is None or not (other := path.with_stem(part[1])).is_file():
        return None
    return (path, other) if part[0] == "real" else (other, path)


def _is_companion(file: Path) -> bool:
    """Tell a file that is read only with another: imaginary parts, or DeepSense's other kinds."""
    if match := _DEEPSENSE.fullmatch(file.name):
        return "pwr" not in match[2]
    parts = _parts(file)
    return parts is not None and parts[1] == file


def _key(file: Path) -> Key:
    """Return what a data file's name shares with its columns' files: `site1` for `site1_h`."""
    return tuple(word for word in names.words(file.stem) if word not in _DATA_WORDS)


def _column_of(file: Path) -> tuple[Column, Key] | None:
    """Read `site1_position` as the positions for the data file whose key is `site1`."""
    stem = f"_{'_'.join(names.words(file.stem))}_"
    if _DATA_WORDS.isdisjoint(names.words(stem)):
        for column, spellings in names.COLUMN_NAMES.items():
            for spelling in reversed(spellings):
                # A file called `site1` holds the data of a site, and not the sites of some data.
                if f"_{spelling}_" in stem and (column != "site" or stem == f"_{spelling}_"):
                    return column, tuple(names.words(stem.replace(f"_{spelling}_", "_", 1)))
    return None
