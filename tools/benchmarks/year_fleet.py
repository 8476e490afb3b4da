"""The machines of the year's benchmark: a CA, a job server, an edge and UEs, each with a disk."""

import itertools
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.bench import Bench
from benchmarks.measure import FEDBEAM, Command, fedbeam, free_address, status_mb
from fedbeam.pki.credentials import CertificateInfo, held_certificate

OPERATOR = "alice"
_CERTIFICATE_LIFE_S = 120
# These are away for a number of runs, which on a slow machine would outlast such a certificate.
_WITH_USUAL_LIFE = OPERATOR, "ue2", "ue4"
_RESTART_AFTER_S = 1.0
_BALLAST = "ballast"
_ROWS_PER_FILE, _FILES_PER_UE, _ROWS_PER_AREA = 100, 4, 20_000


@dataclass(eq=False)
class Machine:
    """Runs one command, and starts it again whenever it has ended, as a service manager does.

    Attributes:
        disk: a small file system of its own, which holds all that the command writes.
        crashes: the exit status of each end that the benchmark did not cause or expect.
    """

    disk: Path
    log: Path
    command: Command = ()
    process: psutil.Popen | None = None
    is_on: bool = True
    crashes: list[int] = field(default_factory=list)
    _start_at: float = 0.0

    @property
    def certificate(self) -> CertificateInfo:
        return held_certificate(self.disk / "certs")

    def tend(self) -> None:
        if self.process and (status := self.process.poll()) is not None:
            self.crashes += [status] * self.is_on
            self.process, self._start_at = None, time.monotonic() + _RESTART_AFTER_S
        if self.is_on and not self.process and time.monotonic() > self._start_at:
            self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            command = list(map(str, [*FEDBEAM, *self.command]))
            self.process = psutil.Popen(command, stdout=log, stderr=log)

    def kill(self) -> None:
        """A job's process ends by itself when its agent is gone."""
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process, self._start_at = None, time.monotonic() + _RESTART_AFTER_S

    def fill_disk(self) -> None:
        with suppress(OSError), (self.disk / _BALLAST).open("ab", buffering=0) as ballast:
            while ballast.write(bytes(1 << 20)):
                pass

    def free_disk(self) -> None:
        (self.disk / _BALLAST).unlink()

    def count_logged(self, words: str) -> int:
        return self.log.read_text().count(words)

    def usage(self) -> dict[str, float]:
        """Private memory counts: the system may drop libraries' pages, which would hide a leak."""
        assert self.process
        sizes = 0
        for folder, _, names in os.walk(self.disk):
            for name in set(names) - {_BALLAST}:
                with suppress(FileNotFoundError):
                    sizes += Path(folder, name).lstat().st_size
        return {
            "memory": status_mb(self.process, "RssAnon", "VmSwap"),
            "handles": self.process.num_fds() + self.process.num_threads(),
            "disk": sizes / 1e3,
        }


class Site:
    """The channels that UEs meet. They come from one half of the cell, and later from the other."""

    def __init__(self, bench: Bench) -> None:
        made = bench.generate("--array", 16, "--ues", 2, "--rows-per-ue", _ROWS_PER_AREA)
        self._file, self._numbers, self.area = dict(np.load(made)), itertools.count(), 0

    def draw(self, path: Path, num_files: int = 1) -> Path:
        """Write rows that have not been drawn before, as one file that appears whole."""
        rows = self._file["h"][self._file["ue"] == self.area].reshape(-1, _ROWS_PER_FILE, 16)
        drawn = np.concatenate([rows[next(self._numbers)] for _ in range(num_files)])
        conventions = {key: self._file[key] for key in ("array", "steering_sign", "axes")}
        np.savez(hidden := path.with_name(f".{path.name}"), h=drawn, **conventions)
        return hidden.rename(path)

    def add_rows(self, folder: Path, replaces_all: bool = False) -> None:
        """A UE keeps only its latest rows."""
        folder.mkdir(exist_ok=True)
        self.draw(folder / f"{time.time_ns()}.npz", _FILES_PER_UE if replaces_all else 1)
        for old in sorted(folder.iterdir())[: -1 if replaces_all else -_FILES_PER_UE]:
            old.unlink()


class Fleet:
    """Sets the machines up with the commands of the manual. No key is ever copied."""

    def __init__(self, bench: Bench, cleanup: ExitStack) -> None:
        self._folder, self._cleanup = bench.fresh("year"), cleanup
        self.site, self.machines, self.data = Site(bench), dict[str, Machine](), dict[str, Path]()
        self._ca, root, self._edge = (free_address() for _ in range(3))
        ca = self._add("ca")
        self.certs("init")
        self._fingerprint = self.certs("fingerprint")["fingerprint"]
        ca.command = "certs", "serve", "--listen", self._ca, "--dir", ca.disk
        ca.start()
        self.enrol(OPERATOR, self._folder / OPERATOR, "--role", "operator")
        self.as_operator = "--server", root, "--certs", self._folder / OPERATOR
        self.jobs = self._folder / "cloud" / "jobs"
        self._add_server("cloud", "server", root, "--out", self.jobs, "--keep-runs", 3)
        self._add_server("edge", "edge", self._edge, "--parent", root)

    def __getitem__(self, name: str) -> Machine:
        return self.machines[name]

    def certs(self, *words: object) -> dict[str, Any]:
        return fedbeam("certs", *words, "--dir", self["ca"].disk)

    def enrol(self, name: str, folder: Path, *terms: object) -> None:
        if name not in _WITH_USUAL_LIFE:
            terms += "--days", _CERTIFICATE_LIFE_S / 86_400
        (token,) = self.certs("token", name, *terms, "--out", self._folder / "tokens")["tokens"]
        trust = "--ca", self._ca, "--fingerprint", self._fingerprint
        fedbeam("certs", "enrol", *trust, "--token-file", token["file"], "--certs", folder)

    def add_ue(self, name: str) -> None:
        ue, self.data[name] = self._add(name), self._folder / f"{name}-data"
        for _ in range(_FILES_PER_UE):
            self.site.add_rows(self.data[name])
        self.enrol(name, ue.disk / "certs")
        files = "--certs", ue.disk / "certs", "--out", ue.disk / "out", "--data", self.data[name]
        ue.command = "agent", "--server", self._edge, "--submitters", OPERATOR, *files
        ue.start()

    def _add_server(self, name: str, role: str, listen: str, *flags: object) -> None:
        server = self._add(name)
        self.enrol(name, certs := server.disk / "certs", "--role", role, "--hosts", "127.0.0.1")
        server.command = "server", "--jobs", "--listen", listen, "--certs", certs, *flags
        server.start()

    def _add(self, name: str) -> Machine:
        disk = self._cleanup.enter_context(_small_disk(self._folder / name))
        machine = self.machines[name] = Machine(disk, self._folder / f"{name}.log")
        self._cleanup.callback(machine.kill)
        return machine


@contextmanager
def _small_disk(path: Path) -> Iterator[Path]:
    """Only the benchmarks' own mount namespace sees this."""
    path.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
