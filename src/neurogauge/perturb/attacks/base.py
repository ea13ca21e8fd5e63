"""The protocol that every attack follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from neurogauge.data.random_keys import uniform
from neurogauge.models.execution.evaluation import full_precision
from neurogauge.runtime.errors import ModelError


@dataclass(frozen=True)
class Target:
    """A batch to attack."""

    logits: Callable[[Tensor], Tensor]  # From pixels; differentiable if they require gradients.
    x: Tensor
    clean: Tensor  # The logits of `x`.
    labels: Tensor  # The classes to move away from.
    key: Tensor
    _of_rows: Callable[[Tensor, Tensor], Tensor] | None = None

    def logits_of(self, x: Tensor, rows: Tensor) -> Tensor:
        """As `logits`, for changed copies of only some `rows`, which may have side inputs."""
        return self.logits(x) if self._of_rows is None else self._of_rows(x, rows)

    def uniform(self) -> Tensor:
        """Numbers in [0, 1) shaped like `x`, the same for an input in any batch."""
        return uniform(self.key, *self.x.shape[1:])


class Attack(ABC):
    """Moves images within `eps`, in the `norm` "linf" or "l2". The driver enforces the bound.

    If a subclass is a dataclass, options such as `--steps` set its fields of the same name.
    """

    name: str
    norm: str = "linf"
    eps: float | None = None
    # Of the model, besides images: any of "classes", "gradients" and "layers".
    needs: ClassVar[tuple[str, ...]] = ("classes",)
    # If set, `target.clean` has a gradient for `target.x`, which saves the attack a pass.
    differentiates_clean: ClassVar[bool] = False

    @abstractmethod
    def perturb(self, target: Target) -> Tensor: ...


MASKED_GRADIENT = (
    "The model's gradient for its input is zero or missing, as when it rounds or thresholds "
    "that input. Such a masked gradient hides failures, and is no sign of robustness."
)


def gradient(loss: Tensor, x: Tensor) -> Tensor:
    """The gradient of the summed loss. The weights' own gradients are not touched."""
    found = None
    if loss.requires_grad:
        with full_precision(x.device):
            (found,) = torch.autograd.grad(loss.sum(), x, allow_unused=True)
    if found is None:
        raise ModelError(
            "The model gives no gradient for its input, and attacks need one. "
            "Look for torch.no_grad, detach or a round trip through NumPy in its forward pass."
        )
    if not found.sum().isfinite():
        raise ModelError(
            "The model's gradient for its input holds NaN or infinity. "
            "Look for a square root or a logarithm of zero, or overflow in half precision."
        )
    return found


def others(logits: Tensor, labels: Tensor) -> Tensor:
    """The logits, with each label's own taken out of the running."""
    return logits.scatter(1, labels[:, None], -torch.inf)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the label's logit is ahead of the best other."""
    return logits.gather(1, labels[:, None])[:, 0] - others(logits, labels).amax(1)


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """log(p / (1 − p)) of each label, whose gradient points as that of p or of log p does.

    Those round to zero on a confident prediction, and an attack that follows them stalls.
    """
    return logits.gather(1, labels[:, None])[:, 0] - others(logits, labels).logsumexp(1)


def by_row(values: Tensor) -> Tensor:
    """One value for each image, shaped to broadcast over it."""
    return values.view(-1, 1, 1, 1)
