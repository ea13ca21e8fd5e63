"""The models and data for which the first release stored `fixtures/release-1`.

Nothing here is trained or drawn at random, so every processor sees the same models.
"""

import io
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

import neurogauge as ng
from neurogauge.cli import main

HERE = Path(__file__).resolve().parent
STORED = HERE.parent / "fixtures/release-1"

# The options under which the stored files were made.
SURPRISE = "lsc@10,dsc@10,mdsc@10,kmnc@10,nbc"
CRITERIA = "kmnc@10,nbc,tknp"
STEERING_SEARCH = {"severity": 0.6, "passes": 8}
UNFINISHED_SEARCH = {"severity": 0.45, "passes": 16, "strategy": "random", "shrink": False}
REPAIR = {"steps": 8, "batch_size": 16, "samples": 20, "control": False, "max_drop": 50}


def architecture(outputs):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1),
        nn.ReLU(),
        nn.AvgPool2d(4),
        nn.Flatten(),
        nn.Linear(16, outputs),
    ).eval()


def classifier():
    """It names the bright quadrant of an 8×8 image."""
    net = architecture(4)
    net.load_state_dict(load_file(STORED / "classifier.safetensors"))
    return net


def favouring(label):
    """The classifier, made to give one answer only."""
    net = classifier()
    net[-1].bias.data[label] += 50
    return net


def regressor():
    """It gives an angle for each bright quadrant."""
    net = architecture(1)
    net.load_state_dict(load_file(STORED / "regressor.safetensors"))
    return net


def steering(tolerance=0.25):
    return ng.Model(regressor(), task="regression", tolerance=tolerance)


def images(part):
    """Images in [0, 1], and their labels. Those of `angles` are numbers to predict."""
    with np.load(STORED / f"{part}.npz") as arrays:
        return torch.tensor(arrays["x"]) / 255, torch.tensor(arrays["y"])


def command(words):
    """Run the command line in this process. Returns its status, its output and its errors."""
    out, errors = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(errors):
        try:
            main([str(word) for word in words])
        except SystemExit as stop:
            return stop.code or 0, out.getvalue(), errors.getvalue()
    return 0, out.getvalue(), errors.getvalue()
