"""The decisions that differ on Windows and macOS."""

import queue
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbeam import files, waiting
from fedbeam.errors import FedbeamError, InputError, TransientError, require_empty
from fedbeam.settings import network
from ue_agent import confinement


@pytest.fixture
def pretend(monkeypatch):
    return lambda module, name: monkeypatch.setattr(module, "sys", SimpleNamespace(platform=name))


@given(st.lists(st.sampled_from(["con", "NUL", "com1", "x", *". :/\\?\n"]), min_size=1))
def test_a_portable_name_is_one_plain_file_on_windows(pieces):
    name = files.portable_name("".join(pieces))

    assert PureWindowsPath(name).parts == (name,)
    assert not PureWindowsPath(name).is_reserved()
    assert name == name.rstrip(". ") == files.portable_name(name)


@pytest.mark.parametrize(
    ("names", "systems"),
    [
        (["ue0", "Zoë 1.a", "console"], ["linux", "darwin", "win32"]),
        (["aux.npz"], ["linux", "darwin"]),
        (["UE1", "ue1"], ["linux"]),
    ],
)
def test_which_systems_can_give_names_their_files(pretend, names, systems):
    for system in ("linux", "darwin", "win32"):
        pretend(files, system)
        assert files.can_name_files(names) == (system in systems)


def test_on_windows_no_file_is_written_to_a_device(pretend, tmp_path):
    pretend(files, "win32")

    with pytest.raises(InputError, match="Windows forbids the name 'CON'"):
        files.write_whole(tmp_path / "CON/key.pem", b"")
    assert not any(tmp_path.iterdir())


def test_on_windows_a_file_is_replaced_once_its_reader_has_closed_it(
    pretend, monkeypatch, tmp_path
):
    pretend(files, "win32")
    refusals, replace = [PermissionError(13, "in use")] * 2, Path.replace

    def replace_unless_open(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(files, "_REPLACE_WAIT_S", 600)
    files.write_whole(tmp_path / "a", b"first")

    monkeypatch.setattr(files, "_REPLACE_WAIT_S", 0)
    refusals.append(PermissionError(13, "in use"))
    with pytest.raises(TransientError, match="cannot be written: in use"):
        files.write_whole(tmp_path / "a", b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


def test_a_folder_that_finder_has_shown_is_still_empty(tmp_path):
    (tmp_path / ".DS_Store").touch()

    assert require_empty(tmp_path) == tmp_path


def test_a_long_wait_is_cut_into_slices():
    source = Mock(**{"get.side_effect": [queue.Empty, queue.Empty, "item"]})

    assert waiting.take(source) == "item"
    assert max(call.kwargs["timeout"] for call in source.get.mock_calls) < 1
    with pytest.raises(queue.Empty):
        waiting.take(queue.SimpleQueue(), 0)


def test_what_a_system_cannot_do_is_said(pretend, caplog):
    pretend(confinement, "darwin")
    confinement.require_confinement()
    assert "--max-memory-mb" in caplog.text

    pretend(confinement, "win32")
    with pytest.raises(FedbeamError, match="WSL 2"):
        confinement.require_confinement()

    pretend(network, "win32")
    with pytest.raises(ValueError, match="on Windows"):
        network.check_endpoint("ipc://tuner")
