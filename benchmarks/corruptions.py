"""Corruptions that are written for the benchmark of breadth alone. No repair trains on them, and
the guard does not try them. Each takes images in [0, 1] and a random generator.

The first half served to develop `auto`. The second was kept for the final table.
"""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.nn import functional as F


def _drawn(x, random, draw_on):
    masks = []
    for _ in x:
        canvas = Image.new("L", x.shape[:1:-1])
        draw_on(
            ImageDraw.Draw(canvas),
            lambda most: int(torch.randint(most, (), generator=random)),
            x.shape[3],
        )
        masks.append(torch.tensor(np.array(canvas))[None] / 255)
    return torch.stack(masks)


def zigzag(x, random):
    def draw_on(pen, pick, side):
        top = side // 5 + pick(side // 2)
        pen.line([(n, top + 4 * (n // 4 % 2)) for n in range(2, side, 4)], 255)

    return x.maximum(_drawn(x, random, draw_on))


def frosted_glass(x, random):
    """Each pixel comes from one of its neighbours."""
    windows = F.unfold(F.pad(x, [1] * 4, mode="replicate"), 3).view(len(x), x.shape[1], 9, -1)
    picks = torch.randint(9, (len(x), 1, 1, windows.shape[3]), generator=random)
    return windows.gather(2, picks.expand(-1, x.shape[1], -1, -1)).view(x.shape)


def fog(x, random):
    clouds = sum(
        F.interpolate(torch.rand(len(x), 1, n, n, generator=random), x.shape[2:], mode="bicubic")
        / n
        for n in (2, 4, 8)
    )
    return (0.4 * x + 0.7 * clouds).clamp(0, 1)


def inverted_sides(x, random):
    side = x.shape[3] // 6
    return torch.cat([1 - x[..., :side], x[..., side:-side], 1 - x[..., -side:]], 3)


def halftone(x, random):
    order = torch.tensor([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])
    screen = ((order + 0.5) / 16).repeat(8, 8)[: x.shape[2], : x.shape[3]]
    return (2 * 0.8 * x + screen).floor() / 2


def ghost(x, random):
    """Another image shows through."""
    return 0.68 * x + 0.32 * x.roll(1, 0)


def dead_rows(x, random):
    return x * (torch.rand(len(x), 1, x.shape[2], 1, generator=random) > 0.25)


def thickened(x, random):
    return F.max_pool2d(x, 3, 1, 1)


def caption(x, random):
    def draw_on(pen, pick, side):
        pen.text((pick(side // 3), pick(side - 10)), "abcdefgh"[pick(5) :][:3], 255)

    return x.maximum(_drawn(x, random, draw_on))


def flare(x, random):
    centres = torch.rand(2, len(x), 1, 1, 1, generator=random)
    down, across = torch.linspace(0, 1, x.shape[2])[:, None], torch.linspace(0, 1, x.shape[3])
    glow = (-((down - centres[0]) ** 2 + (across - centres[1]) ** 2) / 0.08).exp()
    return 1 - (1 - x) * (1 - 0.9 * glow)


def torn(x, random):
    """Bands of rows slip sideways, as in a bad video signal."""
    slips = torch.randint(-2, 3, (len(x), 1, x.shape[2] // 4, 1), generator=random)
    columns = (torch.arange(x.shape[3]) + slips.repeat_interleave(4, 2)) % x.shape[3]
    return x.gather(3, columns.expand_as(x))


def ringing(x, random):
    """Only the lowest frequencies are kept, with a hard edge."""
    down, across = torch.fft.fftfreq(x.shape[2])[:, None], torch.fft.fftfreq(x.shape[3])
    return torch.fft.ifft2(torch.fft.fft2(x) * (torch.hypot(down, across) < 0.17)).abs().clamp(0, 1)


DEVELOPMENT = (zigzag, frosted_glass, fog, inverted_sides, halftone, ghost)
HELD_OUT = (dead_rows, thickened, caption, flare, torn, ringing)
