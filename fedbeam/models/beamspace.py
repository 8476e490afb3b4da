"""The default model: a small convolution over the power of every beam."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import Inputs, Network, Port, unit_peak, zeroed

_SHARPNESS = 20.0
_NUM_FILTERS = 8


class Beamspace(Network):
    """scores = 20·(t·p + conv(p)) + bias, where p is |wᴴh|² of each beam over its maximum.

    conv is two convolutions with a ReLU between, of width 9 on a line of beams and 3×3 on a
    plane. t and the second convolution start from 0, so the untrained model knows nothing.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.ports = self.training_ports = (
            Port("channel", spec.input_shape),
            Port("codebook", (spec.input_shape[0], 2 * spec.num_classes), is_table=True),
        )
        self._grid = spec.output_grid
        self._wraps = spec.codebook == "dft"
        convolution, width = (nn.Conv1d, 9) if len(self._grid) == 1 else (nn.Conv2d, 3)
        self._margin = width - 1
        self.direct = nn.Parameter(torch.zeros(1))
        # Just enough to break the tie, which would go to beam 0: at endfire, an unusually wide one.
        self.bias = nn.Parameter(1e-4 * torch.randn(spec.num_classes))
        self.conv = nn.Sequential(
            convolution(1, _NUM_FILTERS, width),
            nn.ReLU(),
            zeroed(convolution(_NUM_FILTERS, 1, width)),
        )

    def scores(self, inputs: Inputs) -> Tensor:
        return self._scores(inputs, self.conv)

    def training_scores(self, inputs: Inputs) -> Tensor:
        return self._scores(inputs, self._conv_by_blocks if len(self._grid) == 1 else self.conv)

    def _scores(self, inputs: Inputs, conv: Callable[[Tensor], Tensor]) -> Tensor:
        power = _relative_power(unit_peak(inputs["channel"]), inputs["codebook"])
        smoothed = conv(self._padded(power.reshape(-1, 1, *self._grid))).flatten(1)
        return _SHARPNESS * (self.direct * power + smoothed) + self.bias

    def _conv_by_blocks(self, line: Tensor) -> Tensor:
        """Return `conv` of a padded line of beams, as two products with banded matrices.

        A block of 8 outputs depends on two neighbouring blocks of inputs. In onnxruntime, whose
        convolutions are slow with a single plane, this nearly halves the time of a gradient.
        """
        size, pad = self._margin, nn.functional.pad
        first, _, second = cast(Sequence[Any], self.conv)
        spare = -line.shape[2] % size
        line = pad(line, (0, spare)) if spare else line
        blocks = torch.unflatten(line.flatten(1), 1, (-1, size))
        pairs = torch.cat([blocks[:, :-1], blocks[:, 1:]], 2)
        # band[k, 2·size·j + i] is 1 if tap k carries input i of a pair to output j of a block.
        taps = [i - j for j in range(size) for i in range(2 * size)]
        band = torch.tensor([[float(tap == k) for tap in taps] for k in range(size + 1)])
        into = (first.weight.flatten(1) @ band).reshape(-1, 2 * size)
        bias = first.bias[:, None].expand(-1, size).flatten()
        hidden = nn.functional.linear(pairs.flatten(0, 1), into, bias).relu()
        # Run backwards, the band spreads a block over the outputs of the block before and its own.
        out_of = (second.weight.flatten(0, 1) @ band.flip(0)).reshape(-1, 2 * size)
        before, own = (hidden @ out_of).reshape(pairs.shape).chunk(2, dim=2)
        # Negative padding cuts, and has a far cheaper gradient in ONNX than a slice has.
        smoothed = pad(own.flatten(1), (0, -size - spare)) + pad(before.flatten(1), (-size, -spare))
        return smoothed + cast(Tensor, second.bias)

    def _padded(self, power: Tensor) -> Tensor:
        """Pad once for both convolutions. The last DFT beam is a neighbour of the first."""
        if not self._wraps:
            return nn.functional.pad(power, (self._margin,) * 2 * len(self._grid))
        for axis, size in enumerate(self._grid, start=2):
            power = power.index_select(
                axis, torch.arange(-self._margin, size + self._margin) % size
            )
        return power


def _relative_power(channel: Tensor, codebook: Tensor) -> Tensor:
    """Return |wᴴh|² over its maximum. `codebook` is [num_antennas, 2·num_beams]: [Re w | Im w]."""
    products = channel.transpose(1, 2).flatten(0, 1) @ codebook
    real_real, real_imag, imag_real, imag_imag = products.reshape(-1, 2 * codebook.shape[1]).chunk(
        4, dim=1
    )
    real, imag = real_real + imag_imag, imag_real - real_imag
    power = real * real + imag * imag
    return power / power.amax(1, keepdim=True).clamp(min=1e-20)
