"""A small network that marks trousers, sneakers and bags on a shelf, and a way to get boxes."""

import torch
from torch import nn


def build():
    """A logit for each pixel and each class: background, trouser, sneaker and bag."""
    widths, layers = (1, 8, 16, 16, 16), []
    for given, made, stride in zip(widths, widths[1:], (2, 2, 1, 1), strict=False):
        layers += [nn.Conv2d(given, made, 5, stride, 2), nn.BatchNorm2d(made), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(16, 4, 1), nn.Upsample(scale_factor=4, mode="bilinear"))


def boxes(logits):
    """For each image, a box around each class's pixels, in the form of torchvision's detectors."""
    found = []
    for chances in logits.softmax(1):
        rows = []
        for label in (1, 2, 3):
            if len(places := (chances[label] > 0.5).nonzero().flip(1).float()) > 40:
                first, last = places.quantile(torch.tensor([0.01, 0.99]), 0).tolist()
                score = chances[label][chances[label] > 0.5].mean().item()
                rows.append([*first, last[0] + 1, last[1] + 1, score, label - 1])
        rows = torch.tensor(rows).view(-1, 6)
        found.append({"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].long()})
    return found
