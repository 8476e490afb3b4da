"""The loss of a search, on simulated paths and on the UEs alike."""

from torch import Tensor

from fedbeam.models.search.policy import Belief

# The width in dB of the soft labels: a beam that is nearly as strong is nearly right.
_LABEL_DB = 0.7


def soft_cross_entropy(probabilities: Tensor, beam_db: Tensor) -> Tensor:
    """Return each row's loss, for beams whose true powers are `beam_db`."""
    target = (beam_db - beam_db.amax(1, keepdim=True)).clamp(min=-20).div(_LABEL_DB).softmax(1)
    return -(target * (probabilities + 1e-7).log()).sum(1)


def search_loss(belief: Belief, beam_db: Tensor) -> Tensor:
    """Return the mean loss of one stage: of its ranking, its expected loss and its power."""
    lost_db = (beam_db.amax(1, keepdim=True) - beam_db).clamp(max=60)
    chosen, expected_db = belief.beam[:, None], belief.expected_loss_db
    ranking = soft_cross_entropy(belief.probabilities, beam_db)
    ranking = ranking + 0.1 * (belief.probabilities * lost_db).sum(1)
    # This is least where the expected loss is the mean of the real one.
    calibration = expected_db - lost_db.gather(1, chosen).squeeze(1) * expected_db.log()
    power_error = ((belief.power_db - beam_db.gather(1, chosen).squeeze(1)).square() + 1).sqrt()
    return (ranking + 0.1 * calibration + 0.02 * power_error).mean()
