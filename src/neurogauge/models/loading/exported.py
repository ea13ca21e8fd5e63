"""What exported models share: channels last, a fixed batch size, and the proof of a conversion."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from neurogauge.runtime.errors import ModelError

Shape = Sequence[int | None]  # None for a size that may vary.


class Foreign(nn.Module):
    """Takes images with their channels first, wherever the model inside wants them."""

    def __init__(self, inner: nn.Module, single: Shape, takes_indices: bool) -> None:
        super().__init__()
        self.inner, self.takes_indices = inner, takes_indices
        self.channels_last = len(single) == 3 and single[2] in (1, 3, 4) and single[0] not in (1, 3)
        ordered = (single[2], *single[:2]) if self.channels_last else tuple(single)
        self.stated_shape = ordered
        self.input_channels = ordered[0] if len(single) == 3 else None
        self.input_shape = ordered if all(ordered) else None

    def arranged(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1) if self.channels_last else x

    def forward(self, x: Tensor) -> object:
        return self.inner(self.arranged(x))


def regrown(
    now: Sequence[int], source: Sequence[int], target: Sequence[int], batch: int
) -> list[int]:
    """A reshape from `source` to `target` was exported for `batch` inputs. Give its target for
    a source of `now`. This is a guess, which the caller must check.
    """
    sizes = list(target)
    axis = next((n for n, size in enumerate(now) if size != source[n]), None)
    if axis is None or not sizes:
        return sizes
    # The elements keep their order, so the batch lies as far from the start as it did.
    before = math.prod(source[:axis])
    starts = [math.prod(sizes[:n]) for n in range(len(sizes))]
    apart = (n for n, start in enumerate(starts) if start == before and sizes[n] == batch)
    merged = (n for n, start in enumerate(starts) if start < before + (source[axis] > 1) or not n)
    grown = next(apart, max(merged))
    sizes[grown] = sizes[grown] * now[axis] // source[axis]
    return sizes


def in_batches(run: Callable[[Tensor], list[Tensor]], x: Tensor, size: int) -> list[Tensor]:
    """The outputs of a model that takes exactly `size` inputs at a time."""
    parts = [run(part[torch.arange(size) % len(part)]) for part in x.split(size)]
    return [
        torch.cat([piece.reshape(size, -1) for piece in pieces])[: len(x)]
        for pieces in zip(*parts, strict=True)
    ]


def require_match(ours: Sequence[Tensor], theirs: Sequence[Tensor], fault: str, cure: str) -> None:
    for one, other in zip(ours, theirs, strict=True):
        if one.numel() != other.numel():
            raise ModelError(f"{fault} in shape. {cure}")
        if one.is_floating_point():
            gap = float((one.flatten().cpu() - other.flatten().cpu()).abs().max())
            rounding = max(1e-3, 16 * torch.finfo(one.dtype).eps)
            if not gap <= rounding * float(other.abs().max()) + 1e-6:
                raise ModelError(f"{fault} by up to {gap:.3g}. {cure}")
