"""Mutations that mix neighbouring pixels. Past the edge, the edge's value continues."""

from torch import Tensor
from torch.nn import functional as F

from neurogauge.perturb.mutation import Draw


def blur(x: Tensor, draw: Draw) -> Tensor:
    """The 3×3 blur of weights ¼, ½, ¼, blended in by the amount."""
    wide = F.pad(x, (1, 1, 1, 1), mode="replicate")
    rows = (wide[:, :, :-2] + 2 * wide[:, :, 1:-1] + wide[:, :, 2:]) / 4
    blurred = (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 4
    return x + draw.amount * (blurred - x)
