"""Our LSA, DSA and MDSA beside dnn-tip's, on the same features.

pip install ".[benchmarks]" && python benchmarks/surprise.py

Both are timed from the bank's features to the scores. dnn-tip's LSA cannot take a singular
covariance, so for LSA both get only the features that are active in every class.
"""

import contextlib
import io
import warnings

import numpy as np
import torch
from common import MNIST, cifar, print_table, timed, trained
from dnn_tip import surprise as tip
from scipy.stats import spearmanr

import neurogauge as ng
from neurogauge.coverage.adequacy import MEASURES


def features(net, data, limit):
    batches = list(ng.activations(net, data, limit=limit))
    return torch.cat([b.features for b in batches]), torch.cat(
        [b.logits.argmax(1) for b in batches]
    )


def theirs(measure, bank, classes, x, predicted):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        if measure == "dsa":
            return tip.DSA(bank.numpy(), classes.numpy())(x.numpy(), predicted.numpy())
        one = {"lsa": tip.LSA, "mdsa": tip.MDSA}[measure]
        by_class = tip.MultiModalSA.build_by_class(
            bank.double().numpy(), classes.numpy(), lambda rows, _: one(rows)
        )
        return by_class(x.double().numpy(), predicted.numpy())


def compare(measure, bank, classes, x, predicted):
    if measure == "lsa":
        active = torch.stack([(bank[classes == c] > 0).sum(0) >= 5 for c in classes.unique()]).all(
            0
        )
        bank, x = bank[:, active], x[:, active]
    ours, our_time = timed(lambda: MEASURES[measure](bank, classes)(x, predicted).numpy())
    other, their_time = timed(lambda: theirs(measure, bank, classes, x, predicted))
    assert np.isfinite(ours).all()
    rho, infinite = spearmanr(ours, other).statistic, int(np.isinf(other).sum())
    return measure.upper(), x.shape[1], f"{rho:.5f}", infinite, f"{their_time / our_time:.1f}"


def main():
    warnings.simplefilter("ignore")
    rows = []
    for name, train, test in (
        ("lenet5", MNIST["train"], MNIST["test"]),
        ("resnet20", cifar("train"), cifar("test")),
    ):
        net = trained(name)
        data = *features(net, train, 10_000), *features(net, test, 2000)
        rows += [(name, *compare(measure, *data)) for measure in MEASURES]
    headings = ("Model", "Measure", "Features", "Spearman", "Infinite in dnn-tip", "Times faster")
    print_table(headings, rows)


if __name__ == "__main__":
    main()
