"""Images and feature maps, small enough to lie inside a page."""

import base64
import io
import math

import numpy as np
from PIL import Image
from torch import Tensor

from neurogauge.data.images import to_image

_SIDE = 176
# Both rise in lightness, so they read the same to every eye, and in grey.
LEVEL = ((14, 22, 48), (24, 74, 138), (44, 140, 190), (150, 208, 222), (250, 252, 245))
CHANGE = ((22, 16, 20), (104, 38, 24), (204, 88, 16), (244, 176, 64), (255, 248, 214))


def picture(image: Tensor) -> str:
    """A (C, H, W) image, as a data URI. Values beyond [0, 1], or too dark to see, are stretched."""
    image = image.float() if len(image) in (1, 3) else image[:1].float()
    if image.min() < -0.01 or not 0.05 < image.max() <= 1.01:
        image = (image - image.min()) / (image.max() - image.min() + 1e-12)
    return _uri(to_image(image.clamp(0, 1)))


def heat(grid: Tensor, low: float, high: float, ramp: tuple[tuple[int, int, int], ...]) -> str:
    shares = ((grid.float() - low) / ((high - low) or 1)).cpu().numpy()
    stops = np.linspace(0, 1, len(ramp))
    channels = [np.interp(shares, stops, channel) for channel in zip(*ramp, strict=True)]
    return _uri(Image.fromarray(np.stack(channels, 2).astype(np.uint8)))


def on_grid(positions: Tensor, image: tuple[int, ...]) -> Tensor:
    """One map as (rows, columns). Tokens go back to their patches, less any class token."""
    if positions.ndim == 1:
        for extra in range(min(9, len(positions))):
            count = len(positions) - extra
            rows = round(math.sqrt(count * image[-2] / image[-1]))
            if (
                rows
                and count % rows == 0
                and abs(count * image[-2] / (rows**2 * image[-1]) - 1) < 0.02
            ):
                return positions[extra:].view(rows, -1)
        return positions[None]
    return positions if positions.ndim == 2 else positions.flatten(0, -2)


def from_windows(positions: Tensor) -> Tensor:
    """(windows, tokens) of a transformer that attends within squares, as (rows, columns)."""
    across, side = math.isqrt(len(positions)), math.isqrt(positions[0].numel())
    if across**2 * side**2 != positions.numel():
        return positions
    return positions.reshape(across, across, side, side).transpose(1, 2).reshape(across * side, -1)


def _uri(image: Image.Image) -> str:
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.thumbnail((_SIDE, _SIDE))
    image.save(stream := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
