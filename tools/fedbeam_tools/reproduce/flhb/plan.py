"""The runs that the paper's figures need: their size, their channels and their settings."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fedbeam.data.dataset import Dataset
from fedbeam.data.split import Part
from fedbeam.data.synthetic import generate
from fedbeam.settings.commands import TrainSettings
from fedbeam.settings.data import ArraySettings, SyntheticSettings
from fedbeam_tools.reproduce.settings import FlhbSettings


@dataclass(frozen=True, kw_only=True)
class Size:
    """How large the experiments are. The defaults are the paper's.

    Attributes:
        rounds: by default, five passes over the paper's 960,000 training samples.
        batch_size: the rows of one round, of all UEs together.
        num_scored: the rows that each score is taken on, in either split.
        array_sizes: the numbers of antennas on figure 5's axis.
    """

    num_antennas: int = 100
    num_beams: int = 360
    rows_per_ue: int = 500
    rounds: int = 37_500
    batch_size: int = 128
    rate: float = 0.001
    bit_widths: tuple[int, ...] = (1, 2, 4, 8)
    array_sizes: tuple[int, ...] = (25, 50, 100, 200)
    num_scored: int = 2000

    def shrunk(self) -> list[str]:
        """Say in words how this differs from the paper's size."""
        return [
            f"{title} {_in_words(own)} in place of {_in_words(full)}"
            for key, title in _TITLES.items()
            if (own := getattr(self, key)) != (full := getattr(Size(), key))
        ]


_TITLES = {
    "num_antennas": "antennas",
    "num_beams": "beams",
    "rows_per_ue": "channels of each UE",
    "rounds": "rounds",
    "batch_size": "rows in a round",
    "rate": "learning rate",
    "bit_widths": "figure 6's bits",
    "array_sizes": "figure 5's antennas",
    "num_scored": "rows behind a score",
}
_QUICK = Size(
    num_antennas=36,
    num_beams=128,
    rows_per_ue=8,
    rounds=150,
    batch_size=32,
    rate=0.01,
    bit_widths=(1, 4),
    array_sizes=(16, 36),
    num_scored=400,
)


def size_of(settings: FlhbSettings) -> Size:
    given = {key: value for key, value in settings.given().items() if key in _TITLES and value}
    return replace(_QUICK if settings.quick else Size(), **given)


def _in_words(value: float | tuple[int, ...]) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else f"{value:,}"


Method = Literal["federated", "central", "mlp", "thirty_rounds", "default"]
Quantized = Literal["gradients", "weights"]
SCENARIOS, UE_COUNTS = (1, 2), (2, 4, 8)
QUANTIZED: tuple[Quantized, ...] = ("gradients", "weights")
PAPER_ROUNDS = 30
VALIDATION_SNR_DB = 20.0
_NUM_SNAPSHOTS = 15
_VALIDATION_ROWS_PER_UE = 10


class Case(NamedTuple):
    """One run of the reproduction.

    The method `default` trains fedbeam's default model, `mlp` the MLP, and the others the paper's
    CNN. `thirty_rounds` does as the paper's text says: 30 rounds, each on all of a UE's channels.
    """

    method: Method
    scenario: int = 2
    ues: int = 8
    quantized: Quantized | None = None
    bits: int | None = None
    antennas: int | None = None


def all_cases(size: Size) -> list[Case]:
    rounded: tuple[Method, ...] = ("federated", "default")
    return [
        *(Case("federated", scenario, ues) for scenario in SCENARIOS for ues in UE_COUNTS),
        *(Case("central", scenario) for scenario in SCENARIOS),
        *(Case("default", scenario) for scenario in SCENARIOS),
        Case("mlp"),
        Case("thirty_rounds"),
        *(
            Case(method, quantized=quantized, bits=bits)
            for method in rounded
            for quantized in QUANTIZED
            for bits in size.bit_widths
        ),
        *(Case("default", antennas=n) for n in size.array_sizes if n != size.num_antennas),
    ]


def channels_of(case: Case, size: Size, seed: int) -> Dataset:
    """Draw the UEs' training channels, and new ones that are their test rows."""
    counts = size.rows_per_ue, _VALIDATION_ROWS_PER_UE, size.num_scored // case.ues
    parts = np.repeat([Part.TRAIN, Part.VALIDATION, Part.TEST], counts)
    rows = generate(
        SyntheticSettings(scenario=case.scenario, rows_per_ue=len(parts)),
        ArraySettings.parse({"array": str(case.antennas or size.num_antennas)}),
        case.ues,
        seed,
    )
    return rows.with_column("split", np.tile(parts, case.ues))


def data_file(case: Case, size: Size, folder: Path) -> Path:
    """Return where the case's channels belong. Cases with the same channels share a file."""
    antennas = case.antennas or size.num_antennas
    return folder / f"scenario{case.scenario}-ues{case.ues}-antennas{antennas}.npz"


def run_of(case: Case, size: Size, seed: int, folder: Path) -> TrainSettings:
    """Return the case's run, which reads its `data_file` in `folder`."""
    task = {
        "data": data_file(case, size, folder),
        "seed": seed,
        "codebook": "angle",
        "beams": size.num_beams,
        "snr_db": VALIDATION_SNR_DB,
        "train_snr_db": (15, 20, 25),
    }
    return TrainSettings.parse(task | _training(case, size) | _encoding(case))


def _training(case: Case, size: Size) -> dict[str, Any]:
    if case.method == "default":
        return {}
    every = math.ceil(size.rounds / _NUM_SNAPSHOTS)
    ues = 1 if case.method in ("central", "mlp") else case.ues
    common = {"label": "direction", "bits": 32, "max_norm_ratio": 1e30, "ues": ues}
    common |= {"rounds": size.rounds, "batch_size": size.batch_size // ues, "eval_every": every}
    if case.method == "mlp":  # The paper gives it no optimizer, so it has the one that suits it.
        return common | {"model": "mlp"}
    cnn = common | {"model": "flhb", "server_optimizer": "momentum", "rate": size.rate}
    if case.method == "thirty_rounds":
        return cnn | {"rounds": PAPER_ROUNDS, "batch_size": size.rows_per_ue}
    return cnn | {"snapshot_every": every}


def _encoding(case: Case) -> dict[str, Any]:
    if case.quantized == "gradients":
        return {"bits": case.bits, "downlink_bits": 32}
    if case.quantized == "weights":
        return {"bits": 32, "downlink_bits": case.bits, "downlink_weights": True}
    return {}


def effort(run: TrainSettings) -> float:
    """Guess a run's time, in units of the time that the CNN takes for one row.

    Sending an update takes about 10 such units, and starting a run about 2,000.
    """
    share = 1 if run.model == "flhb" else 0.02
    return 2000 + share * run.rounds * run.ues * (run.batch_size + 10)
