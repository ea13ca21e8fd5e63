"""Read a mask as the class number of each pixel."""

from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from neurogauge.data.annotations import Mask
from neurogauge.data.images import open_image
from neurogauge.runtime.errors import InputError

_CURE = "Save it as a PNG whose grey levels, or palette indices, are the class numbers."


def read_mask(mask: Mask, image_size: tuple[int, int], where: str) -> Tensor:
    """(height, width) of int64. `image_size` is (height, width), and `where` names the image."""
    name = f"The mask {mask} of {where}" if isinstance(mask, Path) else f"The mask of {where}"
    numbers = mask_numbers(open_image(mask) if isinstance(mask, Path) else mask, name)
    if tuple(numbers.shape) != tuple(image_size):
        (height, width), (its_height, its_width) = image_size, numbers.shape
        raise InputError(
            f"{name} is {its_width} wide and {its_height} high, but the image is {width} wide and "
            f"{height} high. Give both one size, and resize masks by the nearest neighbour."
        )
    return numbers


def mask_numbers(mask: Image | Tensor, name: str) -> Tensor:
    """`name` starts a sentence about the mask."""
    values = mask.cpu() if isinstance(mask, Tensor) else _from_image(mask, name)
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim != 2:
        raise InputError(
            f"{name} has shape {tuple(values.shape)}. It must be (height, width), with the class "
            "number of each pixel. If it has a plane for each class, take their argmax."
        )
    numbers = values.long()
    if values.is_floating_point() and (odd := values[numbers != values]).numel():
        raise InputError(
            f"{name} holds {odd[0]:g}, which is no class number. Do not scale masks, as ToTensor "
            "does, and resize them by the nearest neighbour."
        )
    return numbers


def _from_image(image: Image, name: str) -> Tensor:
    if image.format in ("JPEG", "MPO"):
        raise InputError(f"{name} is a JPEG, whose compression changes class numbers. {_CURE}")
    values = np.array(image)
    if values.ndim == 3:
        if image.getbands()[-1] == "A":
            values, alpha = values[..., :-1], values[..., -1]
            if (alpha != 255).any():
                raise InputError(f"{name} has transparent pixels, which name no class. {_CURE}")
        if (values != values[..., :1]).any():
            raise InputError(f"{name} holds colours, not class numbers. {_CURE}")
        values = values[..., 0]
    return torch.from_numpy(values.astype(np.float32 if image.mode == "F" else np.int64))
