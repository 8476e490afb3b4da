"""How wrong the tracker is on a row. A partial row teaches only about the beams that it holds."""

from typing import NamedTuple, Self

from torch import Tensor

from fedbeam.models.network import Inputs
from fedbeam.models.tracker.choice import Choice

# The map also learns from beams nearly as strong as the best: one this far below counts 1/e.
_NEARLY_DB = 0.2
_LEAST_PROBABILITY = 1e-7


class Truth(NamedTuple):
    """What is known of some rows, [batch, num_beams]. Each method returns a loss for each row.

    Attributes:
        loss_db: how far each beam is below the best of those measured.
        is_measured: 1 for each beam that the row holds, heard or not.
    """

    loss_db: Tensor
    is_measured: Tensor

    @classmethod
    def of(cls, inputs: Inputs, prefix: str = "") -> Self:
        return cls(*(inputs[prefix + name] for name in cls._fields))

    def choice_loss(self, choice: Choice) -> Tensor:
        """Add to the cross-entropy how badly the likely beams' losses were predicted.

        The losses in a partial row are too small if its best beam is missing, so they count little.
        """
        likely = choice.probabilities.detach()
        likely = self.is_measured * likely / likely.amax(1, keepdim=True)
        by_beam = (likely * _deviance(choice.losses_db.log(), self.loss_db)).sum(1)
        chosen = _deviance(choice.log_loss, self.loss_db.gather(1, choice.beam))
        chosen = (chosen * self.is_measured.gather(1, choice.beam))[:, 0]
        share = self.is_measured.mean(1)
        return self._cross_entropy(choice) + share * share * (0.1 * by_beam + 0.15 * chosen)

    def map_loss(self, log_map: Tensor) -> Tensor:
        """Return the cross-entropy with soft labels, among the beams measured."""
        labels = (-self.loss_db / _NEARLY_DB).clamp(min=-20).exp() * self.is_measured
        among = ((log_map.exp() + _LEAST_PROBABILITY) * self.is_measured).sum(1).log()
        return among - (labels * log_map).sum(1) / labels.sum(1)

    def power_loss(self, predicted_db: Tensor) -> Tensor:
        """Return the mean absolute error, smoothed, of powers relative to the true best one."""
        miss_db = predicted_db + self.loss_db
        misses = self.is_measured * (miss_db * miss_db + 0.25).sqrt()
        return misses.sum(1) / self.is_measured.sum(1)

    def cost(self, choice: Choice) -> Tensor:
        """Return what sets of probes are compared by. It weighs a deep miss by its dB."""
        losses_db = choice.probabilities * self.is_measured * self.loss_db
        return self._cross_entropy(choice) + 0.5 * losses_db.sum(1)

    def _cross_entropy(self, choice: Choice) -> Tensor:
        """Return −log of the probability that the best measured beam beats the others measured."""
        among = (choice.probabilities + _LEAST_PROBABILITY) * self.is_measured
        return (among.sum(1) / (among * (self.loss_db <= 0).float()).sum(1)).log()


def _deviance(log_mean: Tensor, values: Tensor) -> Tensor:
    """Poisson's loss, which is least where exp(log_mean) is the mean of the values."""
    return log_mean.exp() - values * log_mean
