"""Which runs the tables and curves of one data set need."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from fedbeam.settings.commands import TrainSettings
from fedbeam_tools.reproduce.fedtune.images import Images
from fedbeam_tools.reproduce.fedtune.paper import FEDERATION, FIXED, MIXES, PRICED, TUNED_MODES, Mix
from fedbeam_tools.reproduce.fedtune.settings import FedtuneSettings

# A run that is still going after this many epochs has missed its target. Those of local and hybrid
# are long, and those of global and priced can shrink to a single edge round.
_MAX_EPOCHS = {FIXED: 30, "local": 10, "hybrid": 10, "global": 100, PRICED: 1000}
# The target only ends these runs, so one to a lower target is the start of one to a higher.
_BLIND_TO_TARGET = (FIXED, "global")
_CURVE_SHARES = (3 / 4, 7 / 8, 9 / 8)
_QUICK = {"seeds": 1, "model": "dense"}
# Low enough for an edge that holds a quarter of a small sample to get there alone.
_QUICK_TARGETS = {"mnist": (0.6, 0.7, 0.8), "cifar10": (0.15, 0.2, 0.25)}
_STEP_MS = {"dense": 0.1, "cnn": 0.5, "resnet18": 230.0}


class Case(NamedTuple):
    """One measurement. The fixed run has no mix: it is the baseline of them all."""

    mode: str
    mix: Mix | None
    target: float
    seed: int


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """`target` is that of the tables. `targets`, those of the curves, rise and include it."""

    images: Images
    settings: FedtuneSettings
    target: float
    targets: tuple[float, ...]

    @classmethod
    def of(cls, images: Images, settings: FedtuneSettings) -> Self:
        """What the user gave stands, also under `quick`."""
        task = images.task
        if settings.quick:
            *lower, target = _QUICK_TARGETS[task.name]
            settings = settings.with_defaults(_QUICK | {"target": target, "curve_targets": lower})
        settings = settings.with_defaults({"model": task.model})
        target = settings.target or task.target
        others = settings.curve_targets or [
            round(target * share, 4) for share in _CURVE_SHARES if target * share < 1
        ]
        return cls(
            images=images, settings=settings, target=target, targets=(*sorted({target, *others}),)
        )

    @property
    def seeds(self) -> range:
        return range(self.settings.seeds)

    @property
    def mixes(self) -> tuple[Mix, ...]:
        return MIXES[: self.settings.mixes]

    @property
    def curve_mixes(self) -> tuple[Mix, ...]:
        """Those with one weight at 1, in the order of the costs."""
        return self.mixes[:4]

    def shrunk(self) -> list[str]:
        """Name each way in which this is less than the paper's experiment."""
        task, settings, size = self.images.task, self.settings, sum(self.images.num_rows.values())
        differences = {
            f"a sample of {size:,} images, not {task.num_images:,}": self.images.is_sample,
            f"the model {settings.model}, not {task.model}": settings.model != task.model,
            f"the target {self.target}, not {task.target}": self.target != task.target,
            f"{settings.mixes} of the {len(MIXES)} mixes": self.mixes != MIXES,
            f"curves at only {len(self.targets)} of the usual 4 targets": len(self.targets) < 4,
            "one seed, so no intervals": settings.seeds == 1,
        }
        return [text for text, applies in differences.items() if applies]

    def cases(self, seed: int) -> Iterator[Case]:
        """Yield those of the tables first."""
        for target in dict.fromkeys((self.target, *self.targets)):
            yield Case(FIXED, None, target, seed)
            for mix in self.mixes if target == self.target else self.curve_mixes:
                yield from (Case(mode, mix, target, seed) for mode in TUNED_MODES)

    def run_for(self, case: Case) -> TrainSettings:
        """Return the run whose log holds the case. The tables also need a test at their target."""
        is_shared = case.mode in _BLIND_TO_TARGET and case.target != self.target
        return TrainSettings.parse(
            FEDERATION
            | _tuning(case)
            | {
                "data": self.images.folder,
                "model": self.settings.model,
                "local_steps": self.images.task.local_steps,
                "rate": self.settings.rate,
                "max_edge_rounds": self.settings.max_edge_rounds,
                "target": f"top1={self.targets[-1] if is_shared else case.target}",
                "rounds": _MAX_EPOCHS[case.mode],
                "seed": case.seed,
            }
        )


def _tuning(case: Case) -> dict[str, object]:
    if case.mode == FIXED:
        return {}
    if case.mode == PRICED:
        return {"tuner": PRICED, "prefer": case.mix}
    return {"tuner": "fedtune", "prefer": case.mix, "tune_mode": case.mode}


def effort(run: TrainSettings) -> float:
    """Guess a run's time: its steps grow as its target's error shrinks, and priced takes few."""
    error = 1 - run.goal.value if run.goal else 1
    return _STEP_MS[run.model_name] * run.local_steps / error / (5 if run.tuner == PRICED else 1)
