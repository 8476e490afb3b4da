"""A strategy: train the UEs whose loss was highest, and average with the extremes trimmed.

fedbeam train --strategy examples/own_strategy.py:TrimmedMean --participants 6 --plain-updates
"""

import math
from typing import ClassVar

import numpy as np

import fedbeam


class TrimmedMean(fedbeam.Strategy):
    options: ClassVar = {"trim": 1}
    needs_single_updates = True  # Of a few teams' sums, there would be nothing to trim.

    def __init__(self):
        self.losses = {}  # Attributes go into each checkpoint.

    def select(self, clients, count, round):
        """Those that have never trained go first."""
        return sorted(clients, key=lambda client: -self.losses.get(client.name, math.inf))

    def aggregate(self, updates, round):
        """For each parameter, leave out the `trim` lowest and the `trim` highest changes."""
        self.losses |= {update.name: update.loss for update in updates}
        changes = np.sort([update.step_length * update.gradient for update in updates], axis=0)
        trim = min(int(self.options["trim"]), (len(updates) - 1) // 2)
        return changes[trim : len(updates) - trim].mean(axis=0)
