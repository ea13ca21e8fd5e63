"""The time of `cover` with the five default criteria, over a plain loop on the same tensors.

    python benchmarks/speed.py

`cover` is timed whole: finding the layers, checking the fingerprint, and scoring.
"""

import argparse
import statistics

import torch
from common import MNIST, cifar, interleaved, print_table, ratio, tensors, trained

import neurogauge as ng


def measure(name, train, test, inputs, batch_size, repeats):
    net = trained(name)
    x, y = tensors(net, test, inputs)
    profile = ng.profile(net, train, limit=2000)

    def plain():
        with torch.inference_mode():
            for batch in x.split(batch_size):
                net(batch)

    def cover():
        ng.cover(net, (x, y), profile=profile, batch_size=batch_size)

    times = interleaved({"plain": plain, "cover": cover}, repeats)
    rate = len(x) / statistics.median(times["plain"])
    return name, len(x), batch_size, f"{rate:,.0f}", ratio(times["cover"], times["plain"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    rows = [
        measure("resnet20", cifar("train"), cifar("test"), 5000, batch_size, repeats)
        for batch_size in (64, 256)
    ]
    rows.append(measure("lenet5", MNIST["train"], MNIST["test"], 10_000, 256, repeats))
    print_table(("Model", "Inputs", "Batch", "Plain, inputs/s", "`cover` ÷ plain"), rows)


if __name__ == "__main__":
    main()
