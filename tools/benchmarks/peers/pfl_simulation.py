"""Apple's pfl, with all rows in memory as tensors and no evaluation.

python pfl_simulation.py FOLDER_OF_UES
"""

import sys
from pathlib import Path
from typing import Any

import torch
from beamspace_torch import BATCH_SIZE, MOMENTUM, RATE, Beamspace, read_parts
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm.base import NNAlgorithmParams
from pfl.algorithm.federated_averaging import FederatedAveraging
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam.base import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel


class Scored(Beamspace):
    def metrics(self, h: Any) -> dict[str, Any]:
        return {}


class Mark(TrainingProcessCallback):
    def after_central_iteration(self, *_: Any, **__: Any) -> Any:
        print("round done", flush=True)
        return False, Metrics()


def main(folder: Path) -> None:
    ues = [read_parts(path)[0] for path in sorted(folder.glob("*.npz"))]

    def one_batch(user: int) -> Any:
        return Dataset((ues[user][torch.randperm(len(ues[user]))[:BATCH_SIZE]],))

    data = FederatedDataset(one_batch, get_user_sampler("minimize_reuse", list(range(len(ues)))))
    network = Scored()
    central = torch.optim.SGD(network.parameters(), lr=1.0, momentum=MOMENTUM)
    FederatedAveraging().run(
        NNAlgorithmParams(10**9, 10**9, train_cohort_size=len(ues), val_cohort_size=0),
        SimulatedBackend(data, None),
        PyTorchModel(network, torch.optim.SGD, central),
        NNTrainHyperParams(
            local_batch_size=BATCH_SIZE, local_num_epochs=1, local_learning_rate=RATE
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[Mark()],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
