"""DeepGauge's study, beside its published figures and beside noise of the same size.

python benchmarks/deepgauge.py [--all-criteria] [--sample 1000]
python benchmarks/deepgauge.py --imagenet TRAIN VAL [--models resnet50] [--vgg19-weights FILE]

Each cell reads: ours / the paper's / the control. A column is the test set plus its attacked
copy, and the control is the test set plus an equally large copy with random changes.
"""

import argparse
import csv
from dataclasses import replace

import torch
from common import DATA, MNIST, print_table, tensors, trained

import neurogauge as ng

HEADLINE = ("kmnc@1000", "nbc@0", "snac@0", "tknc@1", "tknp-ordered@1")


def attacks(name, options):
    """The paper gives no settings. It used no JSMA on ImageNet."""
    eps, sample = 0.3 if name.startswith("lenet") else 8 / 255, options.sample
    found = {
        "fgsm": {"method": "fgsm", "eps": eps},
        "bim": {"method": "bim", "eps": eps, "steps": 10, "step_size": eps / 6},
        "jsma": {"method": "jsma", "gamma": 0.1, "limit": sample},
        "cw": {"method": "cw-linf", "limit": sample, "steps": options.cw_steps},
    }
    return {key: settings for key, settings in found.items() if key != "jsma" or eps == 0.3}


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


def subject(name, options):
    if name.startswith("lenet"):
        return trained(name), MNIST["train"], MNIST["test"]
    if name == "resnet50":
        return ng.load_network("hf:microsoft/resnet-50"), *options.imagenet
    return ng.load_network("torchvision:vgg19", options.vgg19_weights), *options.imagenet


def study(name, published, options):
    net, train, test = subject(name, options)
    model = ng.Model(net, layers="deepgauge", device=options.device)
    profile = ng.profile(model, train, limit=options.train_limit, progress=True)
    x, y = (part.cpu() for part in tensors(model, test, options.test_limit))
    model.resize = model.crop = None  # The images are prepared now.
    profile = replace(profile, setup=ng.layers(model, x))

    def cover(**more):
        return ng.cover(model, {"test": x, **more}, profile=profile, criteria=list(published))

    alone = cover()
    rows = {
        c: [f"`{c}`", f"{spelled(c, alone[c])} / {row['test']}"] for c, row in published.items()
    }
    fooled = ["Predictions changed", ""]
    for column, settings in attacks(name, options).items():
        attacked = ng.attack(model, (x, y), against="predicted", progress=True, **settings)
        noisy = control(x, attacked)
        ours, noise = cover(more=attacked.x), cover(more=noisy)
        for c, row in published.items():
            rows[c].append(f"{spelled(c, ours[c])} / {row[column]} / {spelled(c, noise[c])}")
        kept = torch.cat([b.logits.argmax(1) for b in ng.activations(model, noisy)]).numpy()
        changed = (kept != attacked.before).mean()
        fooled.append(f"{100 * attacked.success_rate:.1f} / – / {100 * changed:.1f}")
    columns = (f"+ {column.upper()}" for column in attacks(name, options))
    print_table((name, "Test", *columns), [*rows.values(), fooled])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all-criteria", action="store_true", help="every row of the paper")
    parser.add_argument("--sample", type=int, default=1000, help="images for JSMA and CW")
    parser.add_argument("--cw-steps", type=int, help="in each of its rounds")
    parser.add_argument("--imagenet", nargs=2, metavar=("TRAIN", "VAL"), help="folders or lists")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--vgg19-weights", help="torchvision's, if they cannot be downloaded")
    parser.add_argument("--train-limit", type=int)
    parser.add_argument("--test-limit", type=int, help="on ImageNet, 5000")
    parser.add_argument("--device")
    options = parser.parse_args()
    names = ("resnet50", "vgg19") if options.imagenet else ("lenet1", "lenet4", "lenet5")
    options.test_limit = options.test_limit or (5000 if options.imagenet else None)
    with (DATA.parent / "reference/deepgauge-published.csv").open() as stream:
        table = list(csv.DictReader(stream))
    for name in options.models or names:
        rows = {row["criterion"]: row for row in table if row["model"] == name}
        study(name, rows if options.all_criteria else {c: rows[c] for c in HEADLINE}, options)


if __name__ == "__main__":
    main()
