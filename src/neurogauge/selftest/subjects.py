"""Pictures of one coloured square, and a small network for each task that reads them.

Its weights are set by hand, so nothing is trained or downloaded. Faint squares fool it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from neurogauge.data.random_keys import keys, uniform
from neurogauge.models.loading.zoo import ResNet20
from neurogauge.models.model import Model

TASKS = ("classification", "regression", "multilabel", "embedding", "segmentation", "detection")
_SIDE, _SQUARE = 16, 7


def pictures(task: str, count: int, seed: int) -> tuple[Tensor, Any] | Tensor:
    """With their labels, if the task has any."""
    key = keys(seed, "selftest", torch.arange(count))
    colours, drawn = torch.arange(count) % 3, uniform(key, 3)
    corners = (drawn[:, :2] * (_SIDE - _SQUARE)).long()
    offsets = torch.arange(_SIDE) - corners[..., None]
    across, down = ((offsets >= 0) & (offsets < _SQUARE)).unbind(1)
    square, chosen = down[:, :, None] & across[:, None], F.one_hot(colours, 3)
    level = (0.1 + 0.65 * drawn[:, 2, None]) * chosen
    x = 0.2 * uniform(key + 1, 3, _SIDE, _SIDE) + square[:, None] * level[..., None, None]
    x = (255 * x).round() / 255
    boxes = torch.cat([corners, corners + _SQUARE], 1).float()
    labels = {
        "classification": colours,
        "regression": level.sum(1, keepdim=True),
        "multilabel": chosen.float(),
        "segmentation": square * (colours[:, None, None] + 1),
        "detection": [
            {"boxes": box[None], "labels": n[None]} for box, n in zip(boxes, colours, strict=True)
        ],
    }
    return (x, labels[task]) if task in labels else x


def model_for(task: str, device: torch.device, flaw: float = 0, **options: Any) -> Model:
    """A `flaw` weakens one of its maps by that share."""
    net = {"segmentation": _Segmenter, "detection": _Detector}.get(task, _Reader)(task).eval()
    with torch.no_grad():
        net.norm.weight[0] *= 1 - flaw
    tolerance = {"regression": 0.12, "embedding": 0.05}.get(task)
    return Model(net, task=task, tolerance=tolerance, device=device, **options)


def deep_network() -> nn.Module:
    """ResNet-20 with random weights, which are scaled so that small changes move its answers."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        net = ResNet20()
        for norm in net.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.momentum = 1
        net(pictures(TASKS[0], 16, seed=4)[0].repeat(1, 1, 2, 2))
    return net.eval()


class _Maps(nn.Module):
    """The first three maps show where each colour stands out. The other three are noise."""

    def __init__(self, task: str) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # The user's random numbers stay as they are.
            self.mix, self.norm = nn.Conv2d(3, 6, 1, bias=False), nn.BatchNorm2d(6)
            self.smooth = nn.Conv2d(6, 6, 3, padding=1, bias=False)
            self.head = nn.Linear(6, 1 if task == "regression" else 3)
        noise = uniform(keys(0, "selftest weights", torch.arange(3)), 3) - 0.5
        self.mix.weight.data = torch.cat([1.5 * torch.eye(3) - 0.5, noise]).view(6, 3, 1, 1)
        self.smooth.weight.data = (torch.eye(6) / 9)[..., None, None].repeat(1, 1, 3, 3)
        gains = torch.eye(3, 6) + 0.01 * F.pad(noise, (3, 0))
        self.head.weight.data = 0.85 * gains.sum(0, True) if task == "regression" else 20 * gains
        self.head.bias.data = torch.tensor([-0.1] if task == "regression" else [-6.0] * 3)
        if task == "classification":
            self.head.bias.data[0] = -1.0

    def maps(self, x: Tensor) -> Tensor:
        return F.relu(self.smooth(F.relu(self.norm(self.mix(x)))))


class _Reader(_Maps):
    def forward(self, x: Tensor) -> Any:
        return self.head(self.maps(x).amax((2, 3)))


class _Segmenter(_Maps):
    def forward(self, x: Tensor) -> Tensor:
        return F.pad(self.head(self.maps(x).movedim(1, 3)), (1, 0)).movedim(3, 1)


class _Detector(_Maps):
    """A box of the squares' size around each colour's centre. It has its own loss."""

    def forward(self, images: Tensor, targets: list[dict[str, Tensor]] | None = None) -> Any:
        maps, classes = self.maps(images), torch.arange(3, device=images.device)
        logits = self.head(maps.amax((2, 3)))
        if targets is not None:
            present = torch.stack([(one["labels"] == classes[:, None]).any(1) for one in targets])
            return {"presence": F.binary_cross_entropy_with_logits(logits, present.float())}
        weights = maps[:, :3].detach() ** 4 + 1e-12
        centres = []
        for profile in (weights.sum(2), weights.sum(3)):
            places = torch.arange(profile.shape[2], device=images.device) + 0.5
            centres.append((profile * places).sum(2) / profile.sum(2))
        middle = torch.stack(centres, 2)
        boxes = torch.cat([middle - _SQUARE / 2, middle + _SQUARE / 2], 2)
        return {"boxes": boxes, "scores": logits.sigmoid(), "labels": classes.expand_as(logits)}
