"""What a mask's edges show: that it was smoothed, or that it lies otherwise than its image."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor
from torch.nn import functional as F

from neurogauge.data.images import open_image, pixels
from neurogauge.runtime.errors import InputError

_LINES = 64  # Rows, and columns, that are looked at in each mask.
_THIN = 2  # Pixels.
_SIDE = 256  # At which an image's edges are compared with its mask's.
_CLEARLY = 1.1  # The ratio of contrasts that tells which way a mask lies.
# By EXIF orientation: whether it swaps the axes, and which it then flips.
_TURNS = {
    **{2: (False, [1]), 3: (False, [0, 1]), 4: (False, [0])},
    **{5: (True, []), 6: (True, [1]), 7: (True, [0, 1]), 8: (True, [0])},
}


@dataclass
class Rims:
    """Counts of the runs of one value, along the rows and columns of some masks.

    Interpolation puts a thin run between a lower and a higher value at most edges. So does a class
    for outlines, but with one value; layers do, but one way; and noise makes more spikes.
    """

    runs: int = 0
    spikes: int = 0
    rising: Counter[int] = field(default_factory=Counter)
    falling: Counter[int] = field(default_factory=Counter)

    def add(self, mask: Tensor) -> None:
        for lines in (mask.numpy(), mask.numpy().T):
            lines = lines[:: len(lines) // _LINES + 1].astype(np.int64)
            steps = np.diff(lines)
            line, place = steps.nonzero()
            signs, values = np.sign(steps[line, place]), lines[line, place][1:]
            inner = np.diff(line) == 0
            thin, way = inner & (np.diff(place) <= _THIN), signs[:-1] + signs[1:]
            self.runs += int(inner.sum())
            self.spikes += int((thin & (way == 0)).sum())
            self.rising.update(values[thin & (way > 0)].tolist())
            self.falling.update(values[thin & (way < 0)].tolist())

    def are_smoothed(self) -> bool:
        both = self.rising & self.falling
        rims = 2 * both.total()
        is_one_class = 10 * max(both.values(), default=0) > 9 * both.total()
        return rims > max(32, self.runs / 5, 0.75 * self.spikes) and not is_one_class


def require_upright(mask: Tensor, mask_file: Path, image: Path) -> None:
    """Some tools draw on an image as a viewer shows it, and others on its pixels as stored.

    Where both have one size, the mask must follow the image's edges better as it is than turned.
    """
    if (turn := _TURNS.get(_orientation(image))) is None or _orientation(mask_file) in _TURNS:
        return
    turned = (mask.T if turn[0] else mask).flip(turn[1])
    if turned.shape != mask.shape or turned.equal(mask):
        return
    if (shown := open_image(image)).size[::-1] != mask.shape:  # Which has its own message.
        return
    picture = pixels(shown, 3).float()
    if _contrast(picture, mask) <= _CLEARLY * _contrast(picture, turned):
        raise InputError(
            f"{image} is turned by its EXIF orientation, and its mask {mask_file} may not be: it "
            "follows the image's edges no better than if it were turned too. If it was drawn on "
            "the pixels as stored, remove the image's tag. If on the image as a viewer shows it, "
            "save the image that way, as Pillow's ImageOps.exif_transpose does."
        )


def _orientation(path: Path) -> int:
    """From the header alone: a PNG's own `getexif` would decode it."""
    try:
        with Image.open(path) as image:
            return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # An array has none, and a damaged image is reported when it is opened.
        return 1


def _contrast(picture: Tensor, mask: Tensor) -> float:
    """The mean change of colour across the mask's edges."""
    size = [min(side, _SIDE) for side in mask.shape]
    picture = F.adaptive_avg_pool2d(picture, (size[0], size[1]))
    mask = F.interpolate(mask[None, None].float(), size, mode="nearest-exact")[0, 0]
    changes = [
        (colours[:, 2:] - colours[:, :-2]).abs().sum(0)[values[2:] != values[:-2]]
        for colours, values in ((picture, mask), (picture.mT, mask.T))
    ]
    return float(torch.cat(changes).mean().nan_to_num())
