"""What the powers so far say of each direction, with no learning.

A few sums over the probes hold all that is needed, so the state does not grow with the search.
"""

import torch
from torch import Tensor

# With y a probe's amplitude and a its pattern, each direction keeps seven sums Σ (y + s)^p·a^q over
# the probes, and the search seven totals Σ (y + s)^p. The columns are s, p and q.
_SUMS = torch.tensor(
    [[0, 1, 1], [0, 0.5, 0.5], [0, 0, 2], [0, 0, 1], [0.08, -2, 2], [0.3, -8, 8], [0, 4, 4]]
)
_TOTALS = torch.tensor([[0, 2], [0, 1], [0, 4], [0, 2], [0.3, 8], [0, 4], [0, 0]])
COVERAGE = STRONGEST = 2
"""The places of Σa² among the sums, and of Σy⁴ among the totals."""
# Each kind of evidence is log(b + c·x), with x a product of powers of the sums and of one total.
# The columns are the powers of the seven sums and of that total, then b, c and the first weight.
_EVIDENCE = torch.tensor(
    [
        [2, 0, -1, 0, 0, 0, 0, -1, 1.01, -1, -0.5],  # How badly one path fits the amplitudes,
        [0, 2, 0, -1, 0, 0, 0, -1, 1.005, -1, -0.5],  # and their roots, which stress weak probes.
        [1, 0, -1, 0, 0, 0, 0, -0.25, 1e-3, 1, 0],  # That path's amplitude over the strongest y.
        [0, 0, 0, 0, 1, 0, 0, 1, 1e-3, 1, -0.3],  # How far a strong path would exceed weak probes,
        [0, 0, 0, 0, 0, 1, 0, 1, 1, 1, -0.25],  # and the one probe that it would exceed most.
        [0, 0, 0, 0, 0, 0, 1, -1, 1, 3, 2],  # Whether the strongest probe pointed here,
        [0, 0, 1, 0, 0, 0, 0, 0, 1, 2, 0],  # and whether any did.
    ]
)
MISFIT, AMPLITUDE = 1, 2
FIRST_WEIGHTS = _EVIDENCE[:, -1]
NUM_SUMS = len(_SUMS)


def additions(amplitudes: Tensor, selection: Tensor, log_patterns: Tensor) -> tuple[Tensor, Tensor]:
    """Return what answers add to the sums, [batch, NUM_SUMS, num_directions], and to the totals.

    Args:
        amplitudes: [batch, most_probes].
        selection: [batch, most_probes, num_probes], one-hot: the probe of each amplitude, if any.
        log_patterns: [num_probes, num_directions].
    """
    slacks, powers = torch.cat([_SUMS[:, :2], _TOTALS]).T[..., None]
    terms = ((amplitudes[:, None] + slacks).log() * powers).exp() @ selection
    of_sums, of_totals = torch.split(terms, NUM_SUMS, 1)
    patterns = (log_patterns * _SUMS[:, 2, None, None]).exp()
    return (of_sums.transpose(0, 1) @ patterns).transpose(0, 1), of_totals.sum(2)


def maps(sums: Tensor, log_totals: Tensor) -> Tensor:
    """Return each kind of evidence for each direction, shaped as the sums."""
    # The floor is a clamp, because the exporter takes a tiny added number for 0.
    products = _EVIDENCE[:, :NUM_SUMS] @ sums.clamp(min=1e-20).log()
    products = products + (log_totals * _EVIDENCE[:, NUM_SUMS])[..., None]
    return (products.exp() * _EVIDENCE[:, -2:-1] + _EVIDENCE[:, -3:-2]).log()
