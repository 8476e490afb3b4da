"""The sum rate of a cell whose UEs are served at once, on the beams that each method chooses."""

from collections.abc import Callable, Sequence

import numpy as np

from fedbeam.bundle.predictor import BeamPredictor
from fedbeam.ndarrays import ComplexArray, IntArray
from fedbeam.radio import precoding
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.radio.codebooks import beam_gain
from fedbeam.seeds import stream
from fedbeam.tasks.beams import BeamTask
from fedbeam.tasks.channels import WholeChannelTask
from fedbeam.tasks.metrics import MODEL
from fedbeam.tasks.results import Results

MAX_USERS = 8
_NUM_DRAWS = 100


def sum_rates(
    task: BeamTask,
    predictor: BeamPredictor,
    users: Sequence[ComplexArray],
    link_snr_db: float,
    seed: int,
) -> Results:
    """Return the `sum_rate` of each method, for whole narrowband channels at one SNR."""
    has_one_snr = task.settings.noise_floor_db is None
    if not isinstance(task, WholeChannelTask) or not has_one_snr or users[0].shape[1] > 1:
        return {}
    if predictor.extra_inputs:  # The users that are drawn here are channels alone.
        return {}
    rates = mean_sum_rates(
        [channels[:, 0] for channels in users if len(channels)],
        predictor.predict,
        task.codebook.vectors,
        task.settings.snr_db,
        [link_snr_db],
        stream(seed, "sum rate"),
    )
    return {"link_snr_db": link_snr_db, "sum_rate": rates[link_snr_db]}


def mean_sum_rates(
    channels_by_ue: Sequence[ComplexArray],
    choose_beams: Callable[[ComplexArray], IntArray],
    codebook: ComplexArray,
    snr_db: float,
    link_snrs_db: Sequence[float],
    rng: np.random.Generator,
) -> dict[float, dict[str, float]]:
    """Return each method's mean in bit/s/Hz, for each link SNR.

    The mean is over draws of one channel from each of up to 8 UEs, scaled to ‖h‖² = N. Beams are
    chosen once, from noisy estimates at `snr_db`; the baseband stage and the rate use the true
    channels.
    """
    num_antennas = codebook.shape[1]
    num_users = min(MAX_USERS, len(channels_by_ue), num_antennas)
    drawn = [
        channels_by_ue[ue][rng.integers(len(channels_by_ue[ue]))]
        for _ in range(_NUM_DRAWS)
        for ue in rng.choice(len(channels_by_ue), num_users, replace=False)
    ]
    flat = unit_power(np.array(drawn)[:, None])[0][:, 0]
    noisy = flat + draw_noise(np.full(len(flat), snr_db), (num_antennas,), rng)
    channels, estimates = (rows.reshape(_NUM_DRAWS, num_users, -1) for rows in (flat, noisy))
    beams = {
        MODEL: codebook[choose_beams(noisy).reshape(_NUM_DRAWS, num_users)],
        "matched_filter": codebook[beam_gain(estimates, codebook).argmax(axis=-1)],
        "somp": codebook[precoding.somp_beams(estimates, codebook)],
        "best_beam": codebook[beam_gain(channels, codebook).argmax(axis=-1)],
        "phase_only": precoding.phase_only_beams(channels),
    }
    precoders = {name: precoding.hybrid_precoder(channels, beams[name]) for name in beams}
    precoders["digital"] = precoding.digital_precoder(channels)
    return {
        link_snr_db: {
            name: float(precoding.sum_rate(channels, precoder, link_snr_db).mean())
            for name, precoder in precoders.items()
        }
        for link_snr_db in link_snrs_db
    }
