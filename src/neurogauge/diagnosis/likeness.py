"""How alike two inputs are: short vectors to search by, and a close comparison of two images."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from neurogauge.data.padding import by_length
from neurogauge.data.random_keys import mix
from neurogauge.diagnosis.traits import fine_detail

SIDE = 32  # Of a thumbnail, at most.
LEAST_SIDE = 16  # A smaller image has too few pixels to tell a copy from a look-alike.
_REACH = 3  # How far a copy may be shifted, in a thumbnail's pixels.
_BUCKETS = 256


def thumbnails(x: Tensor, any_size: bool = False) -> Tensor:
    """(inputs, rows, columns) of grey bytes, each stretched to the full range."""
    grey = x.float().mean(1, keepdim=True)
    if any_size or max(x.shape[2:]) > SIDE:
        size = [SIDE if any_size else min(side, SIDE) for side in x.shape[2:]]
        grey = F.interpolate(grey, size, mode="bilinear", antialias=True)
    grey = grey - grey.amin((2, 3), keepdim=True)
    return (255 * grey / (grey.amax((2, 3), keepdim=True) + 1e-12)).round().byte()[:, 0]


def spectrum(small: Tensor) -> Tensor:
    """The strengths of a thumbnail's low frequencies, which a shift or a codec hardly moves."""
    grey = small.float()
    down, across = (torch.hann_window(side + 2, False)[1:-1].sqrt() for side in grey.shape[1:])
    faded = (grey - grey.mean((1, 2), keepdim=True)) * down[:, None] * across
    waves = torch.fft.rfft2(faded)
    low = torch.cat([waves[:, :9, :9].flatten(1), waves[:, -7:, 1:9].flatten(1)], 1)
    return F.normalize(low.abs()).sqrt()


def token_pairs(tokens: Tensor) -> Tensor:
    """Each text as hashed counts of its pairs of neighbouring tokens."""
    counts = torch.zeros(len(tokens), _BUCKETS)
    for rows, ids, _ in by_length(tokens.cpu(), {}):
        pairs = mix(mix(ids.long()) ^ ids.long().roll(1, 1))
        signs = pairs.sign().float()
        counts[rows] = counts[rows].scatter_add(1, pairs % _BUCKETS, signs)
    return counts


def as_rows(x: Tensor, numbers: int) -> Tensor:
    """Of about this many numbers. A long input, such as a sound, becomes the means of its parts."""
    flat, width = x.float().flatten(1), min(numbers, 1024)
    return flat if flat.shape[1] == width else F.adaptive_avg_pool1d(flat, width)


class Whitening:
    """Gives the main directions of variation an equal say, so that fine differences count."""

    def __init__(self, mean: Tensor, matrix: Tensor) -> None:
        self.mean, self.matrix = mean, matrix

    @classmethod
    def fitted(cls, sample: Tensor, most: int, floor: float) -> Self:
        """`floor` damps the directions that vary less than this share of the mean."""
        mean = sample.float().mean(0)
        centred = sample.float() - mean
        spreads, directions = torch.linalg.eigh(centred.T @ centred / len(sample))
        # From few inputs, weak directions are chance.
        kept = slice(-max(1, min(most, len(sample) // 4)), None)
        spreads = spreads[kept].clamp(min=0)
        return cls(mean, directions[:, kept] / (spreads + floor * spreads.mean() + 1e-20).sqrt())

    def __call__(self, rows: Tensor) -> Tensor:
        return F.normalize((rows.float() - self.mean) @ self.matrix).half()


def nearest(queries: Tensor, bank: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The highest dot products of each query with the bank, and their rows. It is exact."""
    values, rows = torch.zeros(len(queries), 0), torch.zeros(len(queries), 0, dtype=torch.long)
    for start in range(0, len(bank), 2**14):
        block = bank[start : start + 2**14].float().T
        best = [
            (part.float() @ block).topk(min(count, block.shape[1])) for part in queries.split(256)
        ]
        values = torch.cat([values, torch.cat([one.values for one in best])], 1)
        rows = torch.cat([rows, torch.cat([one.indices for one in best]) + start], 1)
        values, kept = values.topk(min(count, values.shape[1]))
        rows = rows.gather(1, kept)
    return values, rows


def mismatch(one: Tensor, other: Tensor) -> Tensor:
    """For pairs of thumbnails, how much of one is left when the other is shifted and filtered to
    fit it: near 0 for a copy, and near 1 for an unrelated image.

    The filter takes up a change of tone or sharpness, and a shift by part of a pixel.
    """
    one, other = one[:, None] / 255, other[:, None] / 255
    other, overlap = _aligned(one, other)
    inner = (overlap[..., 2:, 2:] * overlap[..., :-2, :-2]).flatten(2)
    columns = torch.cat([F.unfold(one, 3), F.unfold(other, 3), torch.ones_like(inner)], 1) * inner
    products = (columns @ columns.mT).double()

    def left(target: int, taps: list[int]) -> Tensor:
        gram, wanted = products[:, taps][:, :, taps], products[:, taps, target]
        fit = torch.linalg.solve(gram + 1e-4 * torch.eye(len(taps)), wanted)
        total = products[:, target, target]
        varying = total - products[:, 18, target] ** 2 / products[:, 18, 18]
        unexplained = (total - (fit * wanted).sum(1)).clamp(min=0)
        return torch.where(varying > 1e-3, unexplained / varying, 1).sqrt().float()

    # Either may be the blurrier, and so the one that the other explains.
    return torch.minimum(left(4, [*range(9, 19)]), left(13, [*range(9), 18]))


def _aligned(one: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """`other`, moved by whole pixels onto `one`, and a mask of where they overlap."""
    size, span = (SIDE + _REACH + 1,) * 2, 2 * _REACH + 1
    ours, theirs = (torch.fft.rfft2(fine_detail(x, 2)[:, 0], size) for x in (one, other))
    agreement = torch.fft.irfft2(ours.conj() * theirs, size).roll((_REACH, _REACH), (1, 2))
    best = agreement[:, :span, :span].flatten(1).max(1).indices
    height, width = one.shape[2:]
    rows = (torch.arange(height) + (best // span - _REACH)[:, None])[:, :, None]
    columns = (torch.arange(width) + (best % span - _REACH)[:, None])[:, None]
    overlap = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    each = torch.arange(len(one))[:, None, None]
    moved = other[each, 0, rows.clamp(0, height - 1), columns.clamp(0, width - 1)]
    return moved[:, None], overlap[:, None].float()
