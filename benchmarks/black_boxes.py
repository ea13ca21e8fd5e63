"""`fuzz` on a model behind a NumPy function, against the Square Attack of ART.

python benchmarks/black_boxes.py [--models lenet5] [--part train]

Both search the same ball around the same right inputs, with no gradients. ART gets 1,000
iterations for each input, and `auto` 1,000 passes for each on average.
"""

import argparse
import random
from statistics import fmean

import numpy as np
import torch
from art.attacks.evasion import SquareAttack
from art.estimators.classification import BlackBoxClassifierNeuralNetwork
from common import MNIST, Journal, cifar, print_table, tensors, trained

import neurogauge as ng

PASSES = 1000
# Inputs, and the bounds in grey levels.
SUBJECTS = {"lenet5": (200, (13, 26, 38)), "lenet1": (200, (26,)), "resnet20": (40, (1,))}


def run(name, part, levels, seed):
    net = trained(name)

    @torch.no_grad()
    def predict(x):
        return net(torch.as_tensor(np.asarray(x))).numpy()

    x, y = tensors(net, cifar(part) if name == "resnet20" else MNIST[part], SUBJECTS[name][0], seed)
    right = predict(x).argmax(1) == y.numpy()
    x, y = x[right].numpy(), y[right].numpy()
    options = {"space": "linf", "eps": levels / 255, "passes": PASSES, "shrink": False}
    ours = ng.fuzz(predict, (x, y), seed=seed, **options)

    random.seed(seed)
    np.random.seed(seed)
    box = BlackBoxClassifierNeuralNetwork(predict, x.shape[1:], 10, True, clip_values=(0, 1))
    square = SquareAttack(box, max_iter=PASSES, eps=levels / 255, batch_size=256, verbose=False)
    theirs = predict(square.generate(x, np.eye(10)[y])).argmax(1) != y
    return {"originals": len(x), "auto": ours.failing_seeds, "square": int(theirs.sum())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(SUBJECTS))
    parser.add_argument("--part", default="test")
    parser.add_argument("--seeds", type=int, default=3)
    options, journal, rows = parser.parse_args(), Journal("black-boxes"), []
    for name in options.models:
        for levels in SUBJECTS[name][1]:
            runs = [journal(run, name, options.part, levels, n) for n in range(options.seeds)]
            means = (f"{fmean(one[key] for one in runs):.1f}" for key in runs[0])
            rows.append([name, f"{levels}/255", *means])
    print_table(("Model", "ε", "Originals", "Broken by `auto`", "By Square Attack"), rows)


if __name__ == "__main__":
    main()
