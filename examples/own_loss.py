"""A loss of your own: soft labels from the beams' powers, plus the dB that the model would lose.

fedbeam train --data examples/munich_roof_ula64.npz --probes 8 --loss examples/own_loss.py:loss
"""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.functional import cross_entropy


def loss(outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]) -> Tensor:
    """Return one loss for each row. `scores` and `beam_power` are [batch, num_beams]."""
    scores = outputs["scores"]
    loss_db = -10 * batch["beam_power"].log10()  # 0 for the best beam, and at most 60.
    soft_labels = (-loss_db / 0.7).softmax(dim=1)
    expected_loss_db = (scores.softmax(dim=1) * loss_db).sum(dim=1)
    return cross_entropy(scores, soft_labels, reduction="none") + 0.1 * expected_loss_db
