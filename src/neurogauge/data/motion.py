"""Where a change took each pixel of an image, so that its boxes or its mask can follow."""

from typing import NamedTuple

import torch
from torch import Tensor


class Motion(NamedTuple):
    """Of a batch of images. Coordinates run from an image's top left corner, in pixels.

    Attributes:
        sources: (inputs, 2, 3). Each takes a point (x, y) of the result to where it came from.
        covered: (inputs, 4): a patch of the result that was painted over, as x1, y1, x2, y2.
        size: The result's height and width.
    """

    sources: Tensor
    covered: Tensor
    size: tuple[int, int]

    @classmethod
    def none(cls, x: Tensor) -> "Motion":
        """For images that stay as they are."""
        same = torch.eye(2, 3, device=x.device).repeat(len(x), 1, 1)
        return cls(same, same.new_zeros(len(x), 4), (x.shape[2], x.shape[3]))

    @classmethod
    def about_centre(cls, matrices: Tensor, x: Tensor) -> "Motion":
        """From matrices whose coordinates run from the images' centre."""
        centre = matrices.new_tensor([x.shape[3] / 2, x.shape[2] / 2])
        sources = matrices.float().clone()
        sources[:, :, 2] += centre - (sources[:, :, :2] * centre).sum(2)
        return cls.none(x)._replace(sources=sources)

    @property
    def moves(self) -> Tensor:
        """Whether each image is changed in its geometry at all."""
        same = torch.eye(2, 3, device=self.sources.device)
        return (self.sources != same).flatten(1).any(1) | self.covered.any(1)


def mapped(matrices: Tensor, points: Tensor) -> Tensor:
    """(inputs, ..., 2) points, each through its input's matrix."""
    rows = matrices.view(len(matrices), *[1] * (points.ndim - 2), 2, 3)
    return rows[..., 0] * points[..., :1] + rows[..., 1] * points[..., 1:] + rows[..., 2]


def determinants(matrices: Tensor) -> Tensor:
    return matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]


def inverted(matrices: Tensor) -> Tensor:
    a, b, x, c, d, y = matrices.flatten(1).unbind(1)
    entries = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1)
    return (entries / determinants(matrices)[:, None]).view(-1, 2, 3)


def then(first: Tensor, second: Tensor) -> Tensor:
    """The matrices of one change followed by another."""
    product = first[:, :, :1] * second[:, None, 0] + first[:, :, 1:2] * second[:, None, 1]
    return product + torch.nn.functional.pad(first[:, :, 2:], (2, 0))


def inside(points: Tensor, boxes: Tensor) -> Tensor:
    """Whether each of (inputs, ..., 2) points lies in its input's box."""
    ends = boxes.view(len(boxes), *[1] * (points.ndim - 2), 4)
    return ((points > ends[..., :2]) & (points < ends[..., 2:])).all(-1)
