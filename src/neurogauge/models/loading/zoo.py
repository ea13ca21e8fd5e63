"""The architectures of the papers. Weights come from `--weights`."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LeNet(nn.Sequential):
    """The LeNets of DeepXplore and DeepGauge, for 28×28 grey images in [0, 1]."""

    input_shape = (1, 28, 28)

    def __init__(self, channels: tuple[int, int], widths: Sequence[int] = ()) -> None:
        parts: OrderedDict[str, nn.Module] = OrderedDict()
        size = 1
        for number, count in enumerate(channels, 1):
            parts[f"conv{number}"] = nn.Conv2d(size, count, 5, padding=2)
            parts[f"relu{number}"] = nn.ReLU()
            parts[f"pool{number}"] = nn.MaxPool2d(2)
            size = count
        parts["flatten"] = nn.Flatten()
        size *= 7 * 7
        for number, width in enumerate(widths, 1):
            parts[f"fc{number}"] = nn.Linear(size, width)
            parts[f"relu{number + 2}"] = nn.ReLU()
            size = width
        parts["out"] = nn.Linear(size, 10)
        super().__init__(parts)


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.padding = (after - before) // 2
        self.conv1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False)
        self.bn1, self.relu1 = nn.BatchNorm2d(after), nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2, self.relu2 = nn.BatchNorm2d(after), nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.relu1(self.bn1(self.conv1(x)))))
        if self.padding:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        result: Tensor = self.relu2(y + x)
        return result


class ResNet20(nn.Module):
    """He et al.'s network for CIFAR-10, with shortcuts that have no weights.

    It takes pixels in [0, 1] and normalises them itself.
    """

    input_shape = (3, 32, 32)
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in (("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225))):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1, self.relu = nn.BatchNorm2d(16), nn.ReLU(inplace=True)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(before, after), _Block(after, after), _Block(after, after))
            for before, after in ((16, 16), (16, 32), (32, 64))
        )
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.linear = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn1(self.conv1((x - self.mean) / self.std)))
        x = self.pool(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.linear(x.flatten(1))
        return logits


class VGG(nn.Sequential):
    """VGG for 224×224 images, with torchvision's names for its weights."""

    input_shape = (3, 224, 224)

    def __init__(self, depths: Sequence[int]) -> None:
        features: list[nn.Module] = []
        size = 3
        for depth, width in zip(depths, (64, 128, 256, 512, 512), strict=True):
            for _ in range(depth):
                features += [nn.Conv2d(size, width, 3, padding=1), nn.ReLU(inplace=True)]
                size = width
            features.append(nn.MaxPool2d(2))
        classifier = nn.Sequential(
            *(nn.Linear(512 * 7 * 7, 4096), nn.ReLU(inplace=True), nn.Dropout()),
            *(nn.Linear(4096, 4096), nn.ReLU(inplace=True), nn.Dropout()),
            nn.Linear(4096, 1000),
        )
        super().__init__(
            OrderedDict(
                features=nn.Sequential(*features), flatten=nn.Flatten(), classifier=classifier
            )
        )


ZOO: dict[str, Callable[[], nn.Module]] = {
    "lenet1": partial(LeNet, (4, 12)),
    "lenet4": partial(LeNet, (6, 16), (84,)),
    "lenet5": partial(LeNet, (6, 16), (120, 84)),
    "resnet20": ResNet20,
    "vgg16": partial(VGG, (2, 2, 3, 3, 3)),
    "vgg19": partial(VGG, (2, 2, 4, 4, 4)),
}
