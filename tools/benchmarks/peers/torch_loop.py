"""The loop that a researcher would write by hand: every UE's gradient at once, on all cores.

python torch_loop.py FOLDER_OF_UES

It has no messages, compression, checks, log or checkpoints.
"""

import os
import sys
from pathlib import Path

import torch
from beamspace_torch import BATCH_SIZE, MOMENTUM, RATE, Beamspace, beam_power, noisy, read_parts
from torch import Tensor
from torch.func import functional_call, grad, vmap


def main(folder: Path) -> None:
    torch.set_num_threads(os.cpu_count() or 1)
    ues = [read_parts(path)[0] for path in sorted(folder.glob("*.npz"))]
    rows, counts = torch.cat(ues), torch.tensor([len(ue) for ue in ues])
    labels, starts, shares = (
        beam_power(rows).argmax(1),
        counts.cumsum(0) - counts,
        counts / len(rows),
    )
    model = Beamspace()
    weights = {name: value.detach() for name, value in model.named_parameters()}
    velocity = {name: torch.zeros_like(value) for name, value in weights.items()}

    def loss(weights: dict[str, Tensor], estimates: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(functional_call(model, weights, estimates), labels)

    while True:
        drawn = starts[:, None] + (torch.rand(len(ues), BATCH_SIZE) * counts[:, None]).long()
        estimates = noisy(rows[drawn], 15.0 + 5 * torch.randint(3, (*drawn.shape, 1)))
        gradients = vmap(grad(loss), in_dims=(None, 0, 0))(weights, estimates, labels[drawn])
        for name, by_ue in gradients.items():
            velocity[name] = MOMENTUM * velocity[name] + torch.tensordot(shares, by_ue, 1)
            weights[name] -= RATE * velocity[name]
        print("round done", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
