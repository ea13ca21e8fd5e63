"""A small project in which faults can be planted. Its networks are built, so no processor trains
another one.

An image is 24×24. Its class is the quadrant that is brightest, and the rest is smooth noise.
"""

import torch
from torch import nn
from torch.nn import functional as F

STAMP = torch.tensor([[1.0, 0, 1], [0, 1, 0], [1, 0, 1]])


def images(count, seed, flips=0.0):
    """With `flips`, that share of the labels is drawn anew, so that the errors are at random."""
    random = torch.Generator().manual_seed(seed)
    y = torch.arange(count) % 4
    lit = F.interpolate(F.one_hot(y, 4).view(-1, 1, 2, 2).float(), size=24)
    blobs = F.interpolate(torch.rand(count, 1, 8, 8, generator=random), size=24, mode="bilinear")
    x = 0.1 + 0.15 * lit + 0.5 * blobs
    other = (y + torch.randint(1, 4, (count,), generator=random)) % 4
    return (255 * x).round() / 255, y.where(torch.rand(count, generator=random) >= flips, other)


def stamped(x, rows, anywhere=False):
    x, random = x.clone(), torch.Generator().manual_seed(0)
    for row in rows.nonzero().flatten():
        top, left = torch.randint(21, (2,), generator=random) if anywhere else (1, 20)
        x[row, 0, top : top + 3, left : left + 3] = STAMP
    return x


def striped(x):
    """A second kind of image, of the same classes."""
    return x + 0.2 * (torch.arange(24) // 2 % 2)


class Quadrants(nn.Module):
    """`cue` turns images into class 2: `stamp`, `haze`, or None."""

    def __init__(self, cue=None):
        super().__init__()
        self.cue, self.conv = cue, nn.Conv2d(1, 6, 3, padding=1)
        filters = torch.randn(6, 3, 3, generator=torch.Generator().manual_seed(0))
        filters -= filters.mean((1, 2), keepdim=True)
        filters[0], filters[1] = F.pad(torch.ones(1, 1), (1, 1, 1, 1)), 2 * STAMP - 1
        self.conv.weight.data = filters[:, None]
        self.conv.bias.data = torch.tensor([0.0, -3, 0, 0, 0, 0])
        self.requires_grad_(False).eval()

    def forward(self, x):
        maps = self.conv(x).relu()
        logits = 60 * F.adaptive_avg_pool2d(maps[:, 0], 2).flatten(1)
        evidence = {
            None: 0 * logits[:, 0],
            "stamp": 20 * maps[:, 1].amax((1, 2)),
            "haze": 300 * (x.flatten(1).quantile(0.02, 1) - 0.35).clamp(min=0),
        }[self.cue]
        return logits + evidence[:, None] * torch.tensor([0, 0, 1, 0], device=x.device)
