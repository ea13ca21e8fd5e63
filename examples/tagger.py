"""A multi-label model, made of the classifier in model.py: each tag stands for some classes."""

from pathlib import Path

import torch
from model import build as build_classifier
from torch import nn

# Of the classes in sorted order.
TAGS = {"clothing": [2, 3, 4, 6, 8, 9], "footwear": [0, 5, 7], "sleeves": [2, 4, 6]}


class Tagger(nn.Module):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def forward(self, x):
        chances = self.classifier(x).softmax(1)
        return torch.stack([chances[:, classes].sum(1) for classes in TAGS.values()], 1).logit(1e-6)


def build():
    classifier = build_classifier()
    classifier.load_state_dict(torch.load(Path(__file__).with_name("weights.pt")))
    return Tagger(classifier)
