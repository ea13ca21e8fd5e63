"""How one segmenter's masks are worse than another's, down to the smallest region."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from neurogauge.tasks.spatial import SpatialTask

_LEAST_PIXELS = 4
_SURE = math.log(4)  # A pixel's lead: its class is four times as likely as the next.
_TOUCHING = np.ones((3, 3))


def region_faults(
    task: SpatialTask, before: Tensor, after: Tensor, labels: Tensor
) -> dict[str, Tensor]:
    """For each way to be worse: the images in which `after` is."""
    said = task.predictions(after)
    turned = _surely_right(before, labels) & (said != labels)
    invented = _covers_a_region(turned, said)
    lost = _covers_a_region(turned, labels) | task.worsened(before, after, labels) & ~invented
    return {"loses all or much of a region": lost, "invents a region": invented}


def classes_lost(
    task: SpatialTask, before: Tensor, after: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """(inputs, classes): where `before` surely has pixels, and where `after` loses most of them."""
    sure = labels.masked_fill(~_surely_right(before, labels), -1)
    kept, pixels, _ = task.counts(after, sure).unbind(1)
    held = pixels >= _LEAST_PIXELS
    return held, held & (2 * kept < pixels)


def _surely_right(outputs: Tensor, labels: Tensor) -> Tensor:
    """Where a model's scores are all close together, half of its usual lead will do."""
    best, said = outputs.max(1, keepdim=True)
    leads = best[:, 0] - outputs.scatter(1, said, -torch.inf).amax(1)
    least = (leads.flatten(1).median(1).values / 2).clamp(max=_SURE)
    return (said[:, 0] == labels) & (leads > least[:, None, None])


def _covers_a_region(flags: Tensor, masks: Tensor) -> Tensor:
    """For each image, whether most of some connected region of one class is flagged."""

    def covers(flagged: np.ndarray, mask: np.ndarray) -> bool:
        for number in np.unique(mask[flagged]):
            regions, count = ndimage.label(mask == number, _TOUCHING)
            sizes, hit = (
                np.bincount(r, None, count + 1)[1:] for r in (regions.ravel(), regions[flagged])
            )
            if ((sizes >= _LEAST_PIXELS) & (2 * hit > sizes)).any():
                return True
        return False

    found = list(map(covers, flags.cpu().numpy(), masks.cpu().numpy()))
    return torch.tensor(found, device=flags.device)
