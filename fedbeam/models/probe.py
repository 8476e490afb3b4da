"""The model that ranks all beams from the received powers of a few probes."""

import itertools
import math

import torch
from torch import Tensor, nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.models.network import Inputs, Network, Port, zeroed
from fedbeam.radio.arrays import AntennaArray

_MATCH_GAIN = 3.0
# A probe this far below the strongest, or not heard, counts as this far below.
_FLOOR_DB = -50.0
_NOT_HEARD_DB = -1e30


class MeasuredProbes(Network):
    """One hidden layer on the probes' amplitudes, as they are and stretched to their own range."""

    def __init__(self, spec: ModelSpec, num_hidden: int = 32) -> None:
        super().__init__()
        self.ports = self.training_ports = (Port("power_db", spec.input_shape),)
        self.dense = nn.Sequential(
            nn.Linear(2 * spec.input_shape[0], num_hidden),
            nn.ReLU(),
            zeroed(nn.Linear(num_hidden, spec.num_classes)),
        )

    def scores(self, inputs: Inputs) -> Tensor:
        """A probe not heard counts as just below the weakest, where a receiver's floor would be."""
        power_db = inputs["power_db"]
        heard = power_db > _NOT_HEARD_DB
        weakest_db = torch.where(heard, power_db, -_NOT_HEARD_DB).amin(1, keepdim=True)
        return self._learned(relative_amplitude(torch.where(heard, power_db, weakest_db - 1)))

    def has_signal(self, rows: Tensor) -> Tensor:
        # A NaN fails every comparison.
        is_valid = (rows < math.inf).float().amin(1) > 0
        return is_valid & ((rows > _NOT_HEARD_DB).float().amax(1) > 0)

    def _learned(self, amplitude: Tensor) -> Tensor:
        """Measured probes all lie near one floor; only what rises above it tells the direction."""
        excess = amplitude - amplitude.amin(1, keepdim=True)
        stretched = excess / (excess.amax(1, keepdim=True) + 1e-4)
        centred = amplitude - amplitude.mean(1, keepdim=True)
        scores: Tensor = self.dense(torch.cat([(stretched + 0.02).log() + 2, 4 * centred], dim=1))
        return scores


class KnownProbes(MeasuredProbes):
    """Adds how well each beam matches the probes' amplitudes, for probes whose beams are known.

    A single path from the direction a would give the probes w the amplitudes |wᴴa|. With c the
    cosine between those and the measured ones, its match is −t·log(1.01 − c). There are two, of
    the amplitudes to the powers 1/2 and 3/2: a second path upsets the weak probes most. Each t
    starts from 0. A beam stands for the directions a quarter of the spacing to either side of it.
    """

    def __init__(self, spec: ModelSpec, array: AntennaArray, num_hidden: int = 32) -> None:
        super().__init__(spec, num_hidden)
        self._shape = (spec.input_shape[0], array.num_antennas)
        self._array, self._beam_grid = array, spec.output_grid
        self._codebook = Port("codebook", (array.num_antennas, 2 * spec.num_classes), is_table=True)
        probes = Port("probes", (*self._shape, 2), is_table=True)
        self.ports = self.training_ports = (*self.ports, self._codebook, probes)
        self.match = nn.Parameter(torch.zeros(2))

    def scores(self, inputs: Inputs) -> Tensor:
        return self._rank(inputs["power_db"], self._probes(inputs), inputs["codebook"])

    def _probes(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        real, imag = inputs["probes"].unbind(2)
        return real, imag

    def _rank(self, power_db: Tensor, probes: tuple[Tensor, Tensor], codebook: Tensor) -> Tensor:
        amplitude = relative_amplitude(power_db)
        measured = _views(amplitude, 1)
        matches = torch.stack(
            [self._match(measured, _patterns(*probes, turn, codebook)) for turn in self._turns()]
        )
        top = matches.amax(0).detach()
        return self._learned(amplitude) + top + (matches - top).exp().sum(0).log()

    def _match(self, measured: list[Tensor], patterns: Tensor) -> Tensor:
        soft, sharp = (
            (1.01 - seen @ expected).log()
            for seen, expected in zip(measured, _views(patterns, 0), strict=True)
        )
        soft_weight, sharp_weight = (-_MATCH_GAIN * self.match).unbind()
        return soft_weight * soft + sharp_weight * sharp

    def _turns(self) -> list[Tensor]:
        """Return the phases, [num_antennas], that turn a beam aside by a quarter of the spacing."""
        grid = self._array.grid
        counts = self._beam_grid if len(self._beam_grid) == len(grid) else grid
        slopes = torch.tensor([math.pi / 2 / count for count in counts])
        places = torch.tensor([*itertools.product(*map(range, grid))], dtype=torch.float32)
        signs = itertools.product((-1.0, 1.0), repeat=len(grid))
        return [places @ (torch.tensor(sign) * slopes) for sign in signs]


class LearnedProbes(KnownProbes):
    """Its probes have constant modulus, and the phases first_phases + phase_gain·phases.

    Training measures them on channels inside the graph, with the rounding of the hardware.
    """

    def __init__(self, spec: ModelSpec, array: AntennaArray) -> None:
        super().__init__(spec, array, num_hidden=16)  # The match does most of the work.
        tables = (
            self._codebook,
            Port("first_phases", self._shape, is_table=True),
            *(Port(name, (1,), is_table=True) for name in ("phase_gain", "phase_step")),
        )
        self.ports = (self.ports[0], *tables)
        self.training_ports = (
            Port("channel", (spec.num_subcarriers, array.num_antennas, 2)),
            Port("noise", (spec.num_subcarriers, spec.input_shape[0], 2)),
            Port("level_db", (1,)),
            Port("power_step_db", (1,), is_table=True),
            *tables,
        )
        self.phases = nn.Parameter(torch.zeros(self._shape))

    def training_scores(self, inputs: Inputs) -> Tensor:
        real, imag = self._probes(inputs)
        # Row 2m takes Re h_m and row 2m + 1 takes Im h_m; columns alternate likewise, giving wᴴh.
        rows = torch.stack([torch.stack([real.T, -imag.T], 2), torch.stack([imag.T, real.T], 2)], 1)
        noise = inputs["noise"]
        signal = inputs["channel"].flatten(2).flatten(0, 1) @ rows.flatten(2).flatten(0, 1)
        received = signal.reshape(noise.shape) + noise
        power = (received * received).sum(3).mean(1)
        power_db = 10 / math.log(10) * (power + 1e-12).log() + inputs["level_db"]
        reported_db = rounded(power_db, inputs["power_step_db"])
        return self._rank(reported_db, (real, imag), inputs["codebook"])

    def _probes(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        phase = inputs["first_phases"] + inputs["phase_gain"] * self.phases
        phase, modulus = rounded(phase, inputs["phase_step"]), self._shape[1] ** -0.5
        return modulus * phase.cos(), modulus * phase.sin()


def probe_network(spec: ModelSpec) -> Network:
    if spec.array is None:
        return MeasuredProbes(spec)
    return (LearnedProbes if spec.probes == "learned" else KnownProbes)(spec, spec.array)


def relative_amplitude(power_db: Tensor) -> Tensor:
    power_db = power_db.clamp(min=_NOT_HEARD_DB)
    relative_db = (power_db - power_db.amax(1, keepdim=True)).clamp(min=_FLOOR_DB)
    return (math.log(10) / 20 * relative_db).exp()


def _patterns(real: Tensor, imag: Tensor, turn: Tensor, codebook: Tensor) -> Tensor:
    """Return |wᴴa| of the probes w on each turned beam a, [num_probes, num_beams]."""
    real, imag = real * turn.cos() - imag * turn.sin(), real * turn.sin() + imag * turn.cos()
    real_real, real_imag = (real @ codebook).chunk(2, dim=1)
    imag_real, imag_imag = (imag @ codebook).chunk(2, dim=1)
    in_phase, quadrature = real_real + imag_imag, real_imag - imag_real
    return (in_phase * in_phase + quadrature * quadrature + 1e-8).sqrt()


def _views(amplitude: Tensor, axis: int) -> list[Tensor]:
    """Return the amplitudes to the powers 1/2 and 3/2, each at norm 1 along the probes' axis."""
    root = amplitude.sqrt()
    return [
        view / (view * view).sum(axis, keepdim=True).sqrt() for view in (root, root * amplitude)
    ]


def rounded(values: Tensor, step: Tensor) -> Tensor:
    """Round to whole steps, and pass the gradient straight through."""
    return values + ((values / step).round() * step - values).detach()
