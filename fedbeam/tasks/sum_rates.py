"""The sum rate of a model's beams, beside that of the usual hybrid precoders."""

from collections.abc import Callable, Sequence

import numpy as np

from fedbeam.ndarrays import ComplexArray, IntArray
from fedbeam.radio import precoding
from fedbeam.radio.channels import draw_noise, unit_power
from fedbeam.radio.codebooks import beam_gain
from fedbeam.tasks.tally import MODEL

NUM_DRAWS = 100
MAX_USERS = 8


def mean_sum_rates(
    channels_by_ue: Sequence[ComplexArray],
    choose_beams: Callable[[ComplexArray], IntArray],
    codebook: ComplexArray,
    snr_db: float,
    link_snr_db: float,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Return each method's mean in bit/s/Hz, over draws of one channel from each of up to 8 UEs.

    Channels are scaled to ‖h‖² = N. Beams are chosen from noisy estimates at `snr_db`; the
    baseband stage and the rate use the true channels.
    """
    num_antennas = codebook.shape[1]
    num_users = min(MAX_USERS, len(channels_by_ue), num_antennas)
    drawn = [
        channels_by_ue[ue][rng.integers(len(channels_by_ue[ue]))]
        for _ in range(NUM_DRAWS)
        for ue in rng.choice(len(channels_by_ue), num_users, replace=False)
    ]
    flat = unit_power(np.array(drawn)[:, None])[0][:, 0]
    noisy = flat + draw_noise(np.full(len(flat), snr_db), (num_antennas,), rng)
    channels, estimates = (rows.reshape(NUM_DRAWS, num_users, -1) for rows in (flat, noisy))
    beams = {
        MODEL: codebook[choose_beams(noisy).reshape(NUM_DRAWS, num_users)],
        "matched_filter": codebook[beam_gain(estimates, codebook).argmax(axis=-1)],
        "somp": codebook[precoding.somp_beams(estimates, codebook)],
        "best_beam": codebook[beam_gain(channels, codebook).argmax(axis=-1)],
        "phase_only": precoding.phase_only_beams(channels),
    }
    precoders = {name: precoding.hybrid_precoder(channels, beams[name]) for name in beams}
    precoders["digital"] = precoding.digital_precoder(channels)
    return {
        name: float(precoding.sum_rate(channels, precoder, link_snr_db).mean())
        for name, precoder in precoders.items()
    }
