"""What every benchmark is given, and how it reports."""

import itertools
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmarks.measure import Command, Usage, fedbeam, median_usage, per_round, running

PEER_SCRIPTS = Path(__file__).parent / "peers"
REPOSITORY = Path(__file__).parents[2]
SAMPLE = REPOSITORY / "examples" / "munich_roof_ula64.npz"


@dataclass(frozen=True)
class Bench:
    """`sites` are files of ray-traced channels. `peers` is the venv of the other frameworks."""

    scratch: Path
    sites: list[Path]
    peers: Path
    quick: bool
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def repeats(self) -> range:
        return range(1 if self.quick else 3)

    @property
    def window_s(self) -> float:
        return 1.0 if self.quick else 3.0

    def fresh(self, name: str = "run") -> Path:
        return self.scratch / f"{next(self._numbers)}-{name}"

    def peer(self, script: str) -> tuple[Path, Path]:
        return self.peers / "bin" / "python", PEER_SCRIPTS / f"{script}.py"

    def steady(self, *commands: Command) -> Usage:
        """Return the median cost of a round, of which the first command marks each."""
        with running(*commands) as (server, *_):
            return median_usage([per_round(server, self.window_s, 3) for _ in self.repeats])

    def generate(self, *flags: object) -> Path:
        return Path(fedbeam("data", "generate", "--out", self.fresh("rows.npz"), *flags)["out"])

    def dealt(self, data: Path, *flags: object) -> list[Path]:
        return list(
            map(Path, fedbeam("data", "split", data, "--out", self.fresh(), *flags)["files"])
        )

    def certs(self, ues: list[str], hosts: list[str]) -> Path:
        """Return a folder with a subfolder for each UE, and one for the server `cloud`."""
        folder = self.fresh("certs")
        for arguments in (["init"], ["server", "cloud", "--hosts", ",".join(hosts)], ["ue", *ues]):
            fedbeam("certs", *arguments, "--dir", folder)
        return folder

    @cached_property
    def paper_ues(self) -> list[Path]:
        return self.dealt(self.generate())


@dataclass(frozen=True)
class Row:
    """One line of a table. `is_met` is None where there is no target."""

    case: str
    measured: str
    target: str = ""
    is_met: bool | None = None

    def __str__(self) -> str:
        verdict = {None: "", True: "met", False: "MISSED"}[self.is_met]
        return f"| {self.case} | {self.measured} | {self.target} | {verdict} |"


def compared(ours: Usage, theirs: Usage, unit: str) -> str:
    """Return both times of both sides, in the unit s or ms, and how many times faster ours is."""
    scale = 1e3 if unit == "ms" else 1
    pairs = {"wall": (ours.wall_s, theirs.wall_s), "CPU": (ours.cpu_s, theirs.cpu_s)}
    return "; ".join(
        f"{name} {mine * scale:.1f} against {other * scale:.1f} {unit} ({other / mine:.1f} times)"
        for name, (mine, other) in pairs.items()
    )


def install_peers(venv: Path) -> None:
    """The peers need older protobuf and Ray releases than fedbeam has, hence their own venv."""
    if not (venv / "bin" / "flwr").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip, wanted = venv / "bin" / "pip", PEER_SCRIPTS / "requirements.txt"
        subprocess.run([pip, "install", "--quiet", "-r", wanted], check=True)
