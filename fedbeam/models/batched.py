"""The local steps of many UEs at once, in torch, on a GPU or the CPU."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, grad_and_value, vmap

from fedbeam.bundle.bundle import Bundle
from fedbeam.errors import InputError
from fedbeam.models.network import build_network
from fedbeam.ndarrays import Array, FloatArray

Tensors = dict[str, Tensor]


def open_device(name: str) -> torch.device:
    """Return the device, and set this process's torch to give the same bits at every run."""
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"--device cuda: torch {torch.__version__} finds no CUDA device. It needs an NVIDIA "
            "GPU, its driver and a CUDA build of torch. Leave --device out to train on the CPU."
        )
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
    return torch.device(name)


@contextmanager
def restoring_torch_settings() -> Iterator[None]:
    """Undo, on leaving, what `open_device` has set in the meantime."""
    cudnn = torch.backends.cudnn
    num_threads, flags = torch.get_num_threads(), (cudnn.allow_tf32, cudnn.deterministic)
    try:
        yield
    finally:
        torch.set_num_threads(num_threads)
        cudnn.allow_tf32, cudnn.deterministic = flags


class BatchedSteps:
    """A built-in network, mapped over a leading axis of UEs, each with its own parameters."""

    def __init__(self, bundle: Bundle, tables: Mapping[str, Array], device: torch.device) -> None:
        self._bundle, self._device = bundle, device
        self._network = build_network(bundle.manifest.spec).to(device)
        self._tables = self._upload(tables)
        ports = self._network.training_ports
        self._batch_keys = ["target", *(port.name for port in ports if not port.is_table)]

    def descend(
        self, parameters: FloatArray, steps: Iterable[Sequence[Mapping[str, Array]]], rate: float
    ) -> tuple[FloatArray, FloatArray]:
        """Take steps of SGD from `parameters`. Each of `steps` has an equal batch for every UE.

        Returns:
            The loss on the first batch, [num_ues], and the mean gradient, [num_ues, num_values].
        """
        start, later = self._upload(self._bundle.layers(parameters)), iter(steps)
        total, losses = self._gradients(start, None, next(later))
        total, num_steps = {name: layer.contiguous() for name, layer in total.items()}, 1
        for batches in later:
            local = {name: start[name].sub(total[name], alpha=rate) for name in start}
            for name, gradient in self._gradients(local, 0, batches)[0].items():
                total[name] += gradient
            num_steps += 1
        means = torch.cat([total[name].flatten(1) for name in start], dim=1).div_(num_steps)
        return losses.cpu().numpy(), means.cpu().numpy()

    def _gradients(
        self, weights: Tensors, ue_axis: int | None, batches: Sequence[Mapping[str, Array]]
    ) -> tuple[Tensors, Tensor]:
        stacked = self._upload(
            {key: np.stack([b[key] for b in batches]) for key in self._batch_keys}
        )
        with self._device:  # For the constants that networks make as they run.
            mapped = vmap(grad_and_value(self._loss), in_dims=(ue_axis, 0))
            gradients, losses = mapped(weights, stacked)
        return gradients, losses

    def _loss(self, weights: Tensors, batch: Tensors) -> Tensor:
        outputs = functional_call(self._network, weights, (self._tables | batch, True))
        scores: Tensor = outputs["scores"]
        return -(batch["target"] * scores.log_softmax(1)).sum(1).mean()

    def _upload(self, arrays: Mapping[str, Array]) -> Tensors:
        return {name: torch.tensor(array, device=self._device) for name, array in arrays.items()}
