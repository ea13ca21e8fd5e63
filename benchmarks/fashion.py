"""A LeNet-1 for Fashion-MNIST, trained on first use and cached.

The images come from Debian's `dataset-fashion-mnist`, or the folder that FASHION_MNIST names.
"""

import os
from pathlib import Path

import torch
from common import CACHE, tensors
from safetensors.torch import save_file

import neurogauge as ng

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
FASHION = {
    "train": FOLDER / "train-images-idx3-ubyte.gz",
    "test": FOLDER / "t10k-images-idx3-ubyte.gz",
}


def fashion_lenet1():
    file = CACHE / "lenet1-fashion.safetensors"
    if not file.exists():
        net, generator = ng.load_network("zoo:lenet1"), torch.Generator().manual_seed(0)
        x, y = tensors(net, FASHION["train"])
        batches = [
            b for _ in range(4) for b in torch.randperm(len(x), generator=generator).split(128)
        ]
        optimiser = torch.optim.Adam(net.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=len(batches))
        for rows in batches:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
        file.parent.mkdir(exist_ok=True)
        save_file(net.state_dict(), file)
    return ng.load_network("zoo:lenet1", file)
