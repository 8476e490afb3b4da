"""Choosing a beam from the powers of a few probes: simulated on channels, or as measured."""

import functools
import json
from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.metadata import pack_beams
from fedbeam.bundle.predictor import as_pairs
from fedbeam.bundle.runtime import column_inputs
from fedbeam.data.dataset import NOT_MEASURED_DB, Dataset
from fedbeam.data.drives import next_rows, stretches
from fedbeam.data.split import METRES_PER_DEGREE
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, ComplexArray, FloatArray, IntArray
from fedbeam.radio import probes as radio
from fedbeam.radio.arrays import AntennaArray
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.settings.task import MAX_PHASE_BITS, ExampleSettings
from fedbeam.tasks import searches
from fedbeam.tasks.beams import BeamTask, Rankings, Trial
from fedbeam.tasks.channels import ChannelTask
from fedbeam.tasks.codebook import Codebook
from fedbeam.tasks.metrics import MODEL, NUM_CHECKED, chosen_share
from fedbeam.tasks.reports import describe_reports, in_report_steps, with_error
from fedbeam.tasks.searches import Effort, Readings, Search, Sweeps, WideBeams
from fedbeam.tasks.task import Layers, Predict, in_chunks, soft_labels

# Radians for one unit of the parameter `phases`: they must move far faster than weights do.
_PHASE_GAIN = 15.0
# The deviation of the sine of the angle by which each use of a row turns it.
_TURN = 0.015
_LABEL_SHARPNESS = 4
# The graph always rounds; by this little, it changes nothing.
_FINEST_STEP_DB = 2.0**-12
# Measured neighbours differ by tenths of a dB, so their labels must be sharper than a channel's.
_MEASURED_LABEL_SHARPNESS = 12
# Keeps the model from telling a few drives apart by their last decimals.
_JITTER_DB = 0.05


class ProbeTask(BeamTask):
    """What all tasks on probes share: the baselines that a model of probes has to beat.

    Attributes:
        probe_beams: Set B, for a model whose fixed probes are beams of the codebook.
        has_curves: whether `train` and `evaluate` tune baselines for many budgets. They get what
            the model gets from `positions` and `following`.
    """

    _spec: ModelSpec
    _sweeps: Sweeps
    probe_beams: IntArray
    wide_beams: WideBeams | None = None
    has_curves = False

    @property
    def grid(self) -> tuple[int, ...]:
        return self._spec.output_grid

    def positions(self, trial: Trial) -> FloatArray | None:
        """Return the positions that the model is given, with their errors, if it takes any."""
        if not (self._spec.search and "position" in self._spec.search.use):
            return None
        errors = trial.rng.standard_normal((len(trial.rows), 2))
        if self._spec.search.uses_time:  # A receiver's error lasts far longer than a step.
            errors = errors[stretches(trial.rows)]
        return self.moved(trial.rows, (self.settings.position_error_m or 0) * errors)

    def moved(self, rows: Dataset, by_m: FloatArray) -> FloatArray:
        """Return the rows' positions, [num_rows, 2], moved by so many metres along each axis."""
        position = rows.columns["position"][:, :2]
        if self._spec.search and self._spec.search.position_unit == "degrees":
            by_m = by_m / (METRES_PER_DEGREE * np.cos(np.deg2rad(position[:, :1]) * [0, 1]))
        return np.asarray(position + by_m)

    def following(self, rows: Dataset) -> IntArray | None:
        """Return the next row of each row's drive, or −1, if the model uses the order in time."""
        return next_rows(rows) if self._spec.search and self._spec.search.uses_time else None

    def target_rows(self, rows: Dataset) -> IntArray:
        later = next_rows(rows, self._spec.search.ahead if self._spec.search else 0)
        return np.where(rows.partial()[later], -1, later)

    def random_probes(self, count: int) -> Iterator[Search]:
        """Yield a few draws of random probes, if the data allows any beam to be formed."""
        return iter(())

    def efforts(self) -> dict[str, Effort]:
        sweeps = self._sweeps.efforts(has_wide_beams=self.wide_beams is not None)
        efforts = sweeps | {name: search.effort for name, search in self._searches.items()}
        by_cost = sorted(efforts.items(), key=lambda pair: pair[1].measurements or 0)
        return {MODEL: Effort(self._spec.input_shape[0]), **dict(by_cost)}

    def rank(self, trial: Trial, predict: Predict, with_baselines: bool) -> Rankings:
        ranked = {**self.rank_by_model(trial, predict, with_curve=with_baselines)}
        return ranked | self.rank_by_baselines(trial) if with_baselines else ranked

    def rank_by_model(self, trial: Trial, predict: Predict, with_curve: bool) -> Rankings:
        inputs = {"power_db": self.probe_db(trial)} | column_inputs(trial.rows.columns)
        return {MODEL: predict(inputs)["scores"]}

    @abstractmethod
    def rank_by_baselines(self, trial: Trial) -> dict[str, FloatArray]: ...

    @abstractmethod
    def probe_db(self, trial: Trial) -> FloatArray:
        """Measure the fixed probes: [num_rows, num_probes]."""

    def observed_power(self, trial: Trial) -> FloatArray:
        return radio.relative_power(self.probe_db(trial))

    def tune(self, validation: Dataset, rng: np.random.Generator) -> list[str]:
        """Give each search that has a choice its best for these rows. Name those that changed."""
        trials = [Trial(rows, {}, rng, self.settings.snr_db) for rows in in_chunks(validation)]
        chunks = [(self.meter(trial), self.true_power(trial.rows)) for trial in trials]

        def gain(search: Search) -> float:
            picks = ((power, search.scores(meter).argmax(axis=1)) for meter, power in chunks)
            return sum(chosen_share(power, beams[:, None]).sum() for power, beams in picks)

        before = self.efforts()
        self._searches |= {name: max(each, key=gain) for name, each in self._choices().items()}
        return [name for name, effort in self.efforts().items() if effort != before[name]]

    def search_scores(self, trial: Trial, names: Collection[str] = ()) -> dict[str, FloatArray]:
        """Return the scores of the trees and of the random probes, or of those in `names`."""
        meter = self.meter(trial.aside("searches"))
        return {name: self._searches[name].scores(meter) for name in names or self._searches}

    @functools.cached_property
    def _searches(self) -> dict[str, Search]:
        """Until they are tuned, those with a choice have their first."""
        firsts = {name: next(choices) for name, choices in self._choices().items()}
        return firsts | searches.fixed_trees(self.grid, self.wide_beams)

    def _choices(self) -> dict[str, Iterator[Search]]:
        budget = self._spec.input_shape[0]
        drawn = {searches.RANDOM_PROBES: self.random_probes(budget)} if self.wide_beams else {}
        budgets = {searches.BUDGET_TREE: budget, searches.LARGER_BUDGET_TREE: budget + NUM_CHECKED}
        return drawn | {
            name: searches.trees_within(self.grid, most, self.wide_beams)
            for name, most in budgets.items()
        }


class ChannelProbeTask(ProbeTask, ChannelTask):
    """Probes simulated on channels. `fixed` ones, as an exported model has, replace the spec's."""

    def __init__(
        self,
        spec: ModelSpec,
        array: AntennaArray,
        codebook: Codebook,
        settings: ExampleSettings,
        fixed: ComplexArray | None = None,
        probe_beams: IntArray | None = None,
    ) -> None:
        super().__init__(codebook, settings)
        self._spec, self._array = spec, array
        self._paths = searches.SinglePaths(array, codebook.vectors)
        self._sweeps = Sweeps(codebook.grid, spec.input_shape[0])
        self.probe_beams = self._sweeps.subset if probe_beams is None else probe_beams
        self.wide_beams = self._form_wide_beams
        self._wide = self._form_wide_beams(self._sweeps.sector)
        self._fixed = self._fixed_probes() if fixed is None else self._formed(fixed)
        self.tables = {**self.tables, **self._probe_tables()}
        self.noise += f", {settings.phase_bits}-bit phases" if settings.phase_bits else ""
        self.noise += describe_reports(settings)

    def probes(self, layers: Layers) -> ComplexArray:
        """Return the beams that the base station transmits, [num_probes, num_antennas]."""
        if self._fixed is not None:
            return self._fixed
        phase = self.tables["first_phases"] + self.tables["phase_gain"] * layers["phases"]
        return self._formed(np.exp(1j * phase) / np.sqrt(phase.shape[1]))

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        """Learned probes are applied inside the graph, so that their phases get a gradient."""
        channels, level_db = unit_power(rows.values)
        channels = channels * self._turns(len(rows), rng)[:, None]
        snr_db = self.training_snr_db(level_db, rng)
        gain, batch = self.band_gain(channels), column_inputs(rows.columns)
        batch |= {"target": soft_labels(gain, _LABEL_SHARPNESS), "beam_power": gain}
        if self._fixed is not None:
            power = radio.received_power(channels, self._fixed, snr_db, rng)
            return batch | {"power_db": self.reported_db(power, level_db, rng)}
        channels = some_subcarriers(channels, self._spec.num_subcarriers, rng)
        noise = draw_noise(snr_db, (channels.shape[1], self._spec.input_shape[0]), rng)
        return batch | {
            "channel": as_pairs(channels),
            "noise": as_pairs(noise),
            "level_db": level_db[:, None].astype(np.float32),
        }

    def probe_db(self, trial: Trial) -> FloatArray:
        return self.meter(trial).formed_db(self.probes(trial.layers))

    def rank_by_baselines(self, trial: Trial) -> dict[str, FloatArray]:
        measure = self.meter(trial).formed_db
        sweeps = self._sweeps.scores(measure(self.codebook.vectors), measure(self._wide))
        return sweeps | self.search_scores(trial)

    def metadata(self, layers: Layers) -> dict[str, str]:
        described = {"kind": self._spec.probes, "count": self._spec.input_shape[0]}
        entries = {"probes": json.dumps(described | pack_beams(self.probes(layers)))}
        if self._spec.probes == "subset":
            entries["probe_beams"] = json.dumps(self.probe_beams.tolist())
        return super().metadata(layers) | entries

    def artifacts(self, layers: Layers) -> dict[str, Array]:
        return super().artifacts(layers) | {"probes": self.probes(layers)}

    def random_probes(self, count: int) -> Iterator[Search]:
        return searches.random_probes(self._paths, count, self._formed)

    def _form_wide_beams(self, sector: IntArray) -> ComplexArray:
        return self._formed(radio.wide_beams(self.codebook.vectors, sector, self._array))

    def _formed(self, beams: ComplexArray) -> ComplexArray:
        return radio.quantize_phases(beams, self.settings.phase_bits).astype(np.complex64)

    def _fixed_probes(self) -> ComplexArray | None:
        if self._spec.probes == "subset":
            return self._formed(self.codebook.vectors[self.probe_beams])
        return self._wide if self._spec.probes == "wide" else None

    def _probe_tables(self) -> dict[str, Array]:
        if self._fixed is not None:
            return {"probes": as_pairs(self._fixed)}
        scalars = {
            "phase_gain": _PHASE_GAIN,
            "phase_step": 2 * np.pi / 2 ** (self.settings.phase_bits or MAX_PHASE_BITS),
            "power_step_db": self.settings.power_step_db or _FINEST_STEP_DB,
        }
        tables = {name: np.array([value], dtype=np.float32) for name, value in scalars.items()}
        return tables | {"first_phases": radio.chirp_phases(self._array, self._spec.input_shape[0])}

    def _turns(self, num_rows: int, rng: np.random.Generator) -> ComplexArray:
        """Return exp(jπ·m·ε) along each axis of the array: the row, seen from a little aside."""
        places = np.indices(self._array.grid, dtype=np.float32).reshape(len(self._array.grid), -1)
        slopes = rng.standard_normal((num_rows, len(places)), dtype=np.float32)
        phase = np.float32(np.pi * _TURN) * slopes @ places
        return np.stack([np.cos(phase), np.sin(phase)], axis=-1).view(np.complex64)[..., 0]


@dataclass(frozen=True)
class _MeasuredMeter(Readings):
    """Looks beams up, and reports them with a handset's errors and steps, afresh each time."""

    settings: ExampleSettings
    rng: np.random.Generator

    def codebook_db(self, beams: IntArray) -> FloatArray:
        power_db, floor_db = super().codebook_db(beams), self.settings.noise_floor_db
        is_measured = power_db != NOT_MEASURED_DB
        heard_db = with_error(np.where(is_measured, power_db, -np.inf), self.settings, self.rng)
        if floor_db is not None:
            heard_db = np.where(heard_db < floor_db, -np.inf, heard_db)
        return np.where(is_measured, in_report_steps(heard_db, self.settings), power_db)


class MeasuredProbeTask(ProbeTask):
    """Probes among measured beams: `probe_beams`, or else evenly spread ones."""

    def __init__(
        self, spec: ModelSpec, settings: ExampleSettings, probe_beams: IntArray | None = None
    ) -> None:
        super().__init__(settings)
        self._spec = spec
        self._sweeps = Sweeps(spec.output_grid, spec.input_shape[0])
        self.probe_beams = self._sweeps.subset if probe_beams is None else probe_beams
        self.tables = {}
        floor_db = settings.noise_floor_db
        self.noise = "powers as measured"
        self.noise += f", not heard below {floor_db:g} dB" if floor_db is not None else ""
        self.noise += describe_reports(settings)

    def batch(self, rows: Dataset, rng: np.random.Generator) -> dict[str, Array]:
        if rows.partial().any():
            raise InputError(
                f"{rows.source} has rows in which some beams were not measured. To learn from "
                "them, add --search, --use or --model tracker."
            )
        shape = len(rows), len(self.probe_beams)
        probe_db = rows.values[:, self.probe_beams]
        probe_db = probe_db + _JITTER_DB * rng.standard_normal(shape, dtype=np.float32)
        meter, power = _MeasuredMeter(probe_db, self.settings, rng), self.true_power(rows)
        return column_inputs(rows.columns) | {
            "power_db": meter.codebook_db(np.arange(shape[1])[None]),
            "target": soft_labels(power, _MEASURED_LABEL_SHARPNESS),
            "beam_power": power,
        }

    def true_power(self, rows: Dataset) -> FloatArray:
        return radio.relative_power(rows.values)

    def probe_db(self, trial: Trial) -> FloatArray:
        return self.meter(trial).codebook_db(self.probe_beams[None])

    def rank_by_baselines(self, trial: Trial) -> dict[str, FloatArray]:
        beam_db = self.meter(trial).codebook_db(np.arange(self._spec.num_classes)[None])
        sweeps = self._sweeps.scores(beam_db, beam_db[:, self._sweeps.subset])
        return sweeps | self.search_scores(trial)

    def meter(self, trial: Trial) -> Readings:
        return _MeasuredMeter(trial.rows.values, self.settings, trial.rng)

    def metadata(self, layers: Layers) -> dict[str, str]:
        return super().metadata(layers) | {
            "codebook": json.dumps({"family": "measured", "grid": self._spec.output_grid}),
            "probes": json.dumps({"kind": "subset", "count": len(self.probe_beams)}),
            "probe_beams": json.dumps(self.probe_beams.tolist()),
        }


def some_subcarriers(channels: ComplexArray, count: int, rng: np.random.Generator) -> ComplexArray:
    """Return `count` evenly spaced subcarriers, from a random start."""
    num_subcarriers = channels.shape[1]
    if num_subcarriers == count:
        return channels
    return channels[
        :, (np.arange(count) * num_subcarriers + rng.integers(num_subcarriers)) // count
    ]
