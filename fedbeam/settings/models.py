"""The registry of built-in models: each one's network, its data and its training defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final

from fedbeam.settings.base import Settings

CUSTOM: Final = "custom"
"""The name of every model, and every loss, that fedbeam does not ship."""
NORMALISING_OPTIMIZERS: Final = ("adam", "muon")
"""The server optimizers whose steps are as long for a small gradient as for a large one."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults with which a model learns well on one kind of data.

    Attributes:
        rates: the learning rate for each server optimizer. Under Adam and Muon, UEs use SGD's.
        compression: settings of the codecs. All are dropped if the user gives `bits`, or `keep` 1.
        clip_norm: the norm to which `--epsilon` shortens each row's gradient.
        init_rates: lower `rates` for a model that is trained already, as with `--init`. Adam and
            Muon take full steps even where little is left to learn.
        private: what changes under `--epsilon`, where each further round means more noise.
        searching: what changes under `--search`.
        with_muon: what changes under Muon, which needs far fewer rounds. A recipe that has this
            uses Muon, unless the user gives a setting that was meant for another optimizer.
    """

    rounds: int
    batch_size: int
    optimizer: str = "adam"
    rates: Mapping[str, float]
    momentum: float = 0.9
    local_steps: int = 1
    eval_every: int = 10
    rows_per_round: int | None = None
    compression: Mapping[str, object] = field(default_factory=dict)
    clip_norm: float = 1.0
    init_rates: Mapping[str, float] = field(default_factory=dict)
    private: Mapping[str, Any] = field(default_factory=dict)
    searching: Mapping[str, Any] = field(default_factory=dict)
    with_muon: Mapping[str, Any] = field(default_factory=dict)

    def defaults(self, settings: Settings) -> dict[str, object]:
        """Return the default settings that go with those which the user gave."""
        given = settings.given()
        if given.get("epsilon") and self.private:
            return replace(self, **self.private, private={}).defaults(settings)
        if given.get("search") and self.searching:
            return replace(self, **self.searching, searching={}).defaults(settings)
        is_left_to_us = not any(map(given.get, ("rate", "strategy", "epsilon", "asynchronous")))
        usual = "muon" if self.with_muon and is_left_to_us else self.optimizer
        optimizer = given.get("server_optimizer", usual)
        if optimizer == "muon" and self.with_muon:
            return replace(self, **self.with_muon, optimizer="muon", with_muon={}).defaults(
                settings
            )
        is_normalised = optimizer in NORMALISING_OPTIMIZERS
        # Normalisation undoes the discount on stale updates, so the steps themselves must shrink.
        caution = 3 if given.get("asynchronous") and is_normalised else 1
        rates = {**self.rates, **(self.init_rates if given.get("init") else {})}
        rate = given.get("rate", rates[optimizer] / caution)
        exact = {"downlink_bits": 32} if given.get("bits") == 32 else {}
        return {
            **(exact if "bits" in given or given.get("keep") == 1 else self.compression),
            "rounds": self.rounds,
            "early_stop": not any(map(given.get, ("rounds", "target", "epsilon"))),
            "rows_per_round": self.rows_per_round,
            "batch_size": self.batch_size,
            "local_steps": self.local_steps,
            "eval_every": self.eval_every,
            "server_optimizer": optimizer,
            "rate": rate,
            "momentum": self.momentum,
            # With equal rates, SGD at the server is exactly federated averaging.
            "local_rate": self.rates["sgd"] if is_normalised else rate,
            "rate_decay": "cosine" if is_normalised else "none",
        }


@dataclass(frozen=True)
class BuiltInModel:
    """A model that `--model` can name.

    Attributes:
        network: "MODULE:NAME" in `fedbeam.models`, of what builds it from a `ModelSpec`. It is
            given as text, so that reading this registry needs no torch.
        recipes: one for each kind of data that the model can learn from.
    """

    network: str
    recipes: Mapping[str, Recipe]


def _rates(momentum: float, sgd: float, adam: float) -> dict[str, float]:
    return {"momentum": momentum, "sgd": sgd, "adam": adam, "muon": adam}


# Under masks this sends every value in 4 bits, and carries the rounding error over.
_CARRIED_OVER = {"bits": 3, "keep": 0.75}
_BEAMSPACE = Recipe(
    rounds=100, batch_size=16, optimizer="momentum", rates=_rates(0.001, 0.005, 0.02), clip_norm=5.0
)
_PROBES = Recipe(
    rounds=600,
    batch_size=256,
    rates=_rates(0.01, 0.05, 0.02),
    init_rates={"adam": 0.005},
    compression={"bits": 1, "keep": 0.05},
    clip_norm=10.0,
    private={
        "rounds": 150,
        "batch_size": 96,
        "rates": _rates(0.01, 0.05, 0.012),
        "compression": {},
    },
    with_muon={
        "rounds": 200,
        "rates": {"muon": 0.03, "sgd": 0.05},
        "momentum": 0.8,
        "compression": _CARRIED_OVER,
    },
)
# With no phases to keep stable, the probe model takes far longer steps of plain SGD.
_MEASURED_PROBES = Recipe(
    rounds=400,
    batch_size=256,
    rates=_rates(0.1, 0.5, 0.02),
    init_rates={"muon": 0.06, "adam": 0.005},
    private={"rounds": 150, "batch_size": 96},
    with_muon={
        "rounds": 200,
        "rows_per_round": 52,
        "batch_size": 48,
        "local_steps": 8,
        "eval_every": 5,
        "rates": {"muon": 0.2, "sgd": 0.2},
        "momentum": 0.8,
        "compression": _CARRIED_OVER,
    },
)
_SEARCH = Recipe(
    rounds=130, batch_size=64, rates=_rates(0.1, 0.5, 0.1), clip_norm=2.0, private={"rounds": 30}
)
_TRACKER = Recipe(
    rounds=150,
    batch_size=16,
    rates=_rates(0.005, 0.02, 0.03),
    eval_every=25,
    searching={"rounds": 300},
)
_FLHB = Recipe(rounds=150, batch_size=16, rates=_rates(0.001, 0.02, 0.001))
_MLP = Recipe(rounds=300, batch_size=32, rates=_rates(0.05, 0.2, 0.003))
# Federated averaging with the batch of Khan, An and Dressler.
_IMAGES = Recipe(
    rounds=100, batch_size=10, optimizer="sgd", rates=_rates(0.01, 0.02, 0.003), local_steps=20
)
_OWN = Recipe(rounds=400, batch_size=64, rates=_rates(0.02, 0.1, 0.005))

MODELS = {
    "beamspace": BuiltInModel("beamspace:Beamspace", {"channel": _BEAMSPACE}),
    "probe": BuiltInModel("probe:probe_network", {"channel": _PROBES, "power": _MEASURED_PROBES}),
    "search": BuiltInModel("search.network:ChannelSearch", {"channel": _SEARCH}),
    "tracker": BuiltInModel("tracker.network:Tracker", {"channel": _TRACKER, "power": _TRACKER}),
    "flhb": BuiltInModel("flhb:Flhb", {"channel": _FLHB}),
    "mlp": BuiltInModel("mlp:Mlp", {"channel": _MLP}),
    "cnn": BuiltInModel("images:small_cnn", {"image": _IMAGES}),
    "dense": BuiltInModel("images:small_dense", {"image": _IMAGES}),
    "resnet18": BuiltInModel("images:resnet18", {"image": _IMAGES}),
}


def models_for(data_kind: str) -> list[str]:
    """Return the names of the built-in models that can learn from this kind of data."""
    return [name for name, model in MODELS.items() if data_kind in model.recipes]


def recipe_for(model: str, data_kind: str) -> Recipe:
    """Return a built-in model's recipe for this kind of data, or else that of users' models."""
    if model in models_for(data_kind):
        return MODELS[model].recipes[data_kind]
    return _IMAGES if data_kind == "image" else _OWN
