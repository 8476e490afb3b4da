"""The defaults with which each model learns well."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fedbeam.settings.training import OptimizerName, StepSettings


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`rates` has one for each server optimizer; that of SGD also serves local steps under Adam."""

    rounds: int
    batch_size: int
    optimizer: OptimizerName
    rates: Mapping[OptimizerName, float]
    local_steps: int = 1
    compression: Mapping[str, object] = field(default_factory=dict)
    """All or nothing: whoever gives `bits`, or `keep` 1, means plain quantization."""

    def defaults(self, settings: StepSettings) -> dict[str, object]:
        given = settings.given()
        optimizer = given.get("server_optimizer", self.optimizer)
        # Adam's normalisation undoes the discount on stale updates, so its own steps must shrink.
        caution = 3 if given.get("asynchronous") and optimizer == "adam" else 1
        rate = given.get("rate", self.rates[optimizer] / caution)
        exact = {"downlink_bits": 32} if given.get("bits") == 32 else {}
        return {
            **(exact if "bits" in given or given.get("keep") == 1 else self.compression),
            "rounds": self.rounds,
            "batch_size": self.batch_size,
            "local_steps": self.local_steps,
            "server_optimizer": optimizer,
            "rate": rate,
            # With equal rates, SGD at the server is exactly federated averaging.
            "local_rate": self.rates["sgd"] if optimizer == "adam" else rate,
            "rate_decay": "cosine" if optimizer == "adam" else "none",
        }


# Federated averaging with the batch of Khan, An and Dressler.
_IMAGES = Recipe(
    rounds=100,
    batch_size=10,
    optimizer="sgd",
    rates={"momentum": 0.01, "sgd": 0.02, "adam": 0.003},
    local_steps=20,
)

RECIPES = {
    "cnn": _IMAGES,
    "dense": _IMAGES,
    "resnet18": _IMAGES,
    "beamspace": Recipe(
        rounds=100,
        batch_size=16,
        optimizer="momentum",
        rates={"momentum": 0.001, "sgd": 0.005, "adam": 0.02},
    ),
    "probe": Recipe(
        rounds=600,
        batch_size=256,
        optimizer="adam",
        rates={"momentum": 0.01, "sgd": 0.05, "adam": 0.02},
        compression={"bits": 1, "keep": 0.05},
    ),
    "mlp": Recipe(
        rounds=300,
        batch_size=32,
        optimizer="adam",
        rates={"momentum": 0.05, "sgd": 0.2, "adam": 0.003},
    ),
    "custom": Recipe(
        rounds=400,
        batch_size=64,
        optimizer="adam",
        rates={"momentum": 0.02, "sgd": 0.1, "adam": 0.005},
    ),
    "flhb": Recipe(
        rounds=150,
        batch_size=16,
        optimizer="adam",
        rates={"momentum": 0.001, "sgd": 0.02, "adam": 0.001},
    ),
}

# With no phases to keep stable, the probe model takes far longer steps of plain SGD.
_MEASURED_POWERS = replace(
    RECIPES["probe"], rounds=400, compression={}, rates={"momentum": 0.1, "sgd": 0.5, "adam": 0.02}
)


def recipe_for(model: str, data_kind: str) -> Recipe:
    if data_kind == "image":
        return _IMAGES
    return _MEASURED_POWERS if (model, data_kind) == ("probe", "power") else RECIPES[model]
