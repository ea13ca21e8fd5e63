"""Default `select` with 1,000 classes: its time beside that with 10, and the faults that it finds.

python benchmarks/many_classes.py

Three MNIST digits side by side make a number below 1,000, which LeNet-5 reads digit by digit. The
model of 10 classes does the same work, and names only the first digit. The pool is mutated.
"""

import copy
import statistics
from unittest.mock import patch

import torch
from common import MNIST, interleaved, print_table, ratio, tensors, timed, trained
from torch import nn

import neurogauge as ng
from neurogauge.selection import heads


class Reader(nn.Module):
    def __init__(self, digits):
        super().__init__()
        self.body = copy.deepcopy(trained("lenet5"))
        last, self.body.out = self.body.out, nn.Identity()
        places = [torch.arange(10**digits) // 10 ** (digits - 1 - n) % 10 for n in range(digits)]
        self.out = nn.Linear(3 * last.in_features, 10**digits)
        weights = torch.cat([last.weight[place] for place in places], 1).detach()
        self.out.weight.data = nn.functional.pad(weights, (0, (3 - digits) * last.in_features))
        self.out.bias.data = sum(last.bias[place] for place in places).detach()

    def forward(self, x):
        return self.out(torch.cat([self.body(digit) for digit in x.split(28, 3)], 1))


def numbers(part, count, digits):
    x, y = tensors(trained("lenet5"), MNIST[part], 10_000)
    rows = torch.randint(len(x), (3, count), generator=torch.Generator().manual_seed(0))
    labels = sum(y[rows[n]] * 10 ** (digits - 1 - n) for n in range(digits))
    return torch.cat(list(x[rows]), 3), labels


def job(digits):
    model, train = Reader(digits).eval(), numbers("train", 10_000, digits)
    x, y = numbers("test", 2000, digits)
    pool = ng.mutate(x), y
    return lambda **options: ng.select(model, pool, train=train, budget=200, **options)


def main():
    few, many = job(1), job(3)
    times = interleaved({"few": few, "many": many}, 3)
    seconds = (f"{statistics.median(times[name]):.1f} s" for name in times)
    print_table(("10 classes", "1,000", "Ratio"), [(*seconds, ratio(*reversed(times.values())))])
    found = {"auto": timed(many), "gini": timed(lambda: many(method="gini"))}
    with patch.object(heads, "_MANY_CLASSES", 1000):
        found["auto, with trained heads"] = timed(many)
    rows = [(n, f"{c.evaluations[c.method].fdr:.1%}", f"{s:.1f}") for n, (c, s) in found.items()]
    print_table(("Method", "Picks that are faults", "Seconds"), rows)


if __name__ == "__main__":
    main()
