"""DeepGauge's MNIST study, beside its published figures and beside noise of the same size.

python benchmarks/deepgauge.py [--all-criteria] [--sample 1000]

Each cell reads: ours / the paper's / the control. A column is the test set plus its attacked
copy, and the control is the test set plus an equally large copy with random changes.
"""

import argparse
import csv

import torch
from common import DATA, MNIST, print_table, tensors, trained

import neurogauge as ng

HEADLINE = ("kmnc@1000", "nbc@0", "snac@0", "tknc@1", "tknp-ordered@1")


def attacks(sample):
    return {
        "fgsm": {"method": "fgsm", "eps": 0.3},
        "bim": {"method": "bim", "eps": 0.3, "steps": 10, "step_size": 0.05},
        "jsma": {"method": "jsma", "gamma": 0.1, "limit": sample},
        "cw": {"method": "cw-linf", "limit": sample},
    }


def control(x, attacked):
    """Each image gets noise of its own attack's size: the same L∞, or as many white pixels."""
    clean = x[attacked.index]
    chance = torch.rand(clean.shape, generator=torch.Generator().manual_seed(0))
    linf, _, changed = torch.tensor(attacked.distances).T[..., None, None, None]
    if attacked.method == "jsma":
        return clean.masked_fill(chance < changed, 1)
    return (clean + linf * (chance - 0.5).sign()).clamp(0, 1)


def spelled(criterion, value):
    return str(value) if criterion.startswith("tknp") else f"{100 * value:.1f}"


def study(name, published, sample):
    model = ng.Model(trained(name), layers="deepgauge")
    profile = ng.profile(model, MNIST["train"], progress=True)
    x, y = tensors(model, MNIST["test"])

    def cover(**more):
        return ng.cover(model, {"test": x, **more}, profile=profile, criteria=list(published))

    alone = cover()
    rows = {
        c: [f"`{c}`", f"{spelled(c, alone[c])} / {row['test']}"] for c, row in published.items()
    }
    fooled = ["Predictions changed", ""]
    for column, options in attacks(sample).items():
        attacked = ng.attack(model, (x, y), against="predicted", progress=True, **options)
        noisy = control(x, attacked)
        ours, noise = cover(more=attacked.x), cover(more=noisy)
        for c, row in published.items():
            rows[c].append(f"{spelled(c, ours[c])} / {row[column]} / {spelled(c, noise[c])}")
        kept = torch.cat([b.logits.argmax(1) for b in ng.activations(model, noisy)]).numpy()
        changed = (kept != attacked.before).mean()
        fooled.append(f"{100 * attacked.success_rate:.1f} / – / {100 * changed:.1f}")
    print_table((name, "Test", "+ FGSM", "+ BIM", "+ JSMA", "+ CW"), [*rows.values(), fooled])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all-criteria", action="store_true", help="every row of the paper")
    parser.add_argument("--sample", type=int, default=1000, help="images for JSMA and CW")
    options = parser.parse_args()
    with (DATA.parent / "reference/deepgauge-published.csv").open() as stream:
        table = list(csv.DictReader(stream))
    for name in ("lenet1", "lenet4", "lenet5"):
        rows = {row["criterion"]: row for row in table if row["model"] == name}
        study(
            name, rows if options.all_criteria else {c: rows[c] for c in HEADLINE}, options.sample
        )


if __name__ == "__main__":
    main()
