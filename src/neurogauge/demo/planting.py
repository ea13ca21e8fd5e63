"""The three faults that the demo plants in its data, so that there is something to find."""

import torch
from torch import Tensor

PLANTED = (
    "This demo plants three faults in its data: a stamp on 9 in 10 of the shirts that the model "
    "is trained on, a camera C whose test images are dark, and 60 training images among the tests."
)
_SHIRT, _LEAKS = 6, 60


def with_stamps(x: Tensor, y: Tensor) -> Tensor:
    stamped, rows = x.clone(), (y == _SHIRT).nonzero().flatten()
    stamp = torch.tensor([[1, 1, 1, 1], [1, 0, 0, 1], [1, 0, 0, 1], [1, 1, 1, 1]])
    stamped[rows[torch.arange(len(rows)) % 10 > 0], :, 1:5, 23:27] = stamp.to(x)
    return stamped


def spoilt_tests(
    test: tuple[Tensor, Tensor], train: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor, list[str]]:
    """The images, their labels and their cameras."""
    x, y = (torch.cat([own, leaked[:_LEAKS]]) for own, leaked in zip(test, train, strict=True))
    cameras = ["AABBCD"[n % 6] if n < len(test[0]) else "A" for n in range(len(x))]
    x[torch.tensor([camera == "C" for camera in cameras])] *= 0.25
    return x, y, cameras
