"""Replaces a module's random draws by masks, so that the agent makes them from the run's seed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

Draw = Callable[[int, float], Tensor]
"""Is given a number of values and the share to drop. Returns that many, 0 where dropped."""


class MaskedDropout(TorchDispatchMode):
    """Works below torch's layers, so it also reaches the dropout inside attention.

    Draws are independent, so a mask may fill a tensor in any order, wherever its batch axis is.
    """

    def __init__(self, draw: Draw) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draw = draw

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is aten.native_dropout.default and args[2] is not False:
            values, rate = args[:2]
            kept = self._kept(values, rate)
            return values * kept.to(values.dtype) / (1 - rate), kept
        if func is aten.bernoulli_.float:
            values, share = args[0], (*args, 0.5)[1]
            return values.copy_(self._kept(values, 1 - share).to(values.dtype))
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise NotImplementedError(
                f"{func} draws random numbers, and only dropout can. Use nn.Dropout; fedbeam "
                "itself adds fresh noise to every batch of channels."
            )
        return func(*args, **(kwargs or {}))

    def _kept(self, values: Tensor, rate: float) -> Tensor:
        return self._draw(values.numel(), rate).reshape(values.shape) > 0
