"""A model of your own. It fits whole channels, the powers of probes, and images.

fedbeam train --data examples/munich_roof_ula64.npz --model examples/own_model.py:build --probes 8
"""

import math

from torch import nn


def build(input_shape: tuple[int, ...], num_classes: int) -> nn.Module:
    """Return a module from float32 [batch, *input_shape] to logits [batch, num_classes]."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), 128),
        nn.LayerNorm(128),
        nn.GELU(),
        nn.Dropout(0.05),
        nn.Linear(128, num_classes),
    )
