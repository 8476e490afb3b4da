"""fedbeam's default model and task, as one would write them for a framework of torch clients."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

torch.set_num_threads(1)

_ANGLES = (torch.arange(360) + 0.5) * torch.pi / 360 - torch.pi / 2
_CONJUGATE_BEAMS = torch.exp(1j * torch.pi * torch.outer(torch.arange(100.0), _ANGLES.sin())) / 10
BATCH_SIZE, RATE, MOMENTUM = 16, 0.001, 0.9


def beam_power(h: Tensor) -> Tensor:
    return torch.view_as_real(h @ _CONJUGATE_BEAMS).square().sum(-1)


def noisy(h: Tensor, snr_db: Tensor) -> Tensor:
    return h + torch.randn_like(h) * torch.pow(10, -snr_db / 20)


def read_parts(path: Path) -> list[Tensor]:
    """Return the training, validation and test channels of a file from `fedbeam data split`."""
    with np.load(path) as stored:
        return [torch.from_numpy(stored["h"][stored["split"] == part]) for part in range(3)]


class Beamspace(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.direct, self.bias = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(360))
        self.conv = nn.Sequential(nn.Conv1d(1, 8, 9, padding=8), nn.ReLU(), nn.Conv1d(8, 1, 9))
        for parameter in self.conv[2].parameters():
            nn.init.zeros_(parameter)

    def forward(self, h: Tensor) -> Tensor:
        power = beam_power(h)
        power = power / power.amax(1, keepdim=True)
        scores: Tensor = 20 * (self.direct * power + self.conv(power[:, None])[:, 0]) + self.bias
        return scores

    def loss(self, h: Tensor) -> Tensor:
        estimates = noisy(h, 15.0 + 5 * torch.randint(3, (len(h), 1)))
        return nn.functional.cross_entropy(self(estimates), beam_power(h).argmax(1))

    def gain(self, h: Tensor) -> float:
        with torch.no_grad():
            power, chosen = beam_power(h), self(noisy(h, torch.tensor(5.0))).argmax(1, keepdim=True)
            return float((power.gather(1, chosen)[:, 0] / power.amax(1)).mean())
