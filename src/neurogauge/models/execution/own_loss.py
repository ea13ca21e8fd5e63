"""A detector's own loss, which it gives as torchvision's do: `net(images, targets)` in training."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from neurogauge.models.execution.failures import located
from neurogauge.models.inputs import Inputs, parameters_of
from neurogauge.runtime.errors import ModelError

_RANDOM_OR_COUNTING = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._NormBase)


def has_own_loss(net: nn.Module) -> bool:
    return "targets" in parameters_of(net).names


def own_loss(net: nn.Module, inputs: Inputs, targets: list[dict[str, Tensor]]) -> Tensor:
    """The sum of its losses. Dropout and normalisation stay in whatever mode they are in."""
    try:
        with _training(net):
            returned = net(list(inputs.x) if inputs.as_list else inputs.x, targets=targets)
    except Exception as error:
        raise ModelError(f"The detector's own loss fails with {located(error)}.") from error
    losses = list(returned.values()) if isinstance(returned, Mapping) else [returned]
    if not losses or not all(isinstance(one, Tensor) and one.numel() == 1 for one in losses):
        raise ModelError(
            "Given targets in training mode, a detector must return its loss, or a dictionary of "
            "losses that are to be added up."
        )
    return torch.stack([one.sum() for one in losses]).sum()


@contextmanager
def _training(net: nn.Module) -> Iterator[None]:
    modes = {m: m.training for m in net.modules() if not isinstance(m, _RANDOM_OR_COUNTING)}
    for module in modes:
        module.training = True
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
