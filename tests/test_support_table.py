"""Each cell of the table in docs/support.md: it works, or it is refused with a reason."""

import re
import warnings
from functools import cache

import pytest
import timm
import torch
import transformers
from conftest import ROOT
from support import quadrants
from test_exported import export
from torch import nn

import neurogauge as ng

LINES = [
    line for line in (ROOT / "docs/support.md").read_text().splitlines() if line.startswith("|")
]
COMMANDS = re.findall(r"`(\w+)`", LINES[0])
CELLS = [
    (kind, command, cell)
    for kind, *cells in (
        [cell.strip() for cell in line.strip("|").split("|")] for line in LINES[2:]
    )
    for command, cell in zip(COMMANDS, cells, strict=True)
]
TINY = {"num_classes": 4, "in_chans": 1}


def keras_file(folder):
    import keras

    parts = (
        keras.layers.Conv2D(4, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(4),
    )
    keras.Sequential([keras.Input((16, 16, 1)), *parts]).save(folder / "net.keras")
    return str(folder / "net.keras")


def text_model():
    sizes = {"dim": 8, "hidden_dim": 12, "n_layers": 1, "n_heads": 2, "num_labels": 4}
    net = transformers.DistilBertForSequenceClassification(
        transformers.DistilBertConfig(vocab_size=256, **sizes)
    )
    return ng.Model(net, transform=lambda text: list(text.encode()))


def cnn(outputs=4):
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 14 * 14, outputs)
    )


MODELS = {
    "Convolutional": lambda _: cnn(),
    "ViT": lambda _: timm.create_model("test_vit", img_size=16, patch_size=4, depth=1, **TINY),
    "Swin": lambda _: timm.models.SwinTransformer(
        16, 2, embed_dim=8, depths=(2, 1), num_heads=(1, 1), window_size=4, **TINY
    ),
    "ConvNeXt": lambda _: timm.create_model(
        "test_convnext", patch_size=1, depths=(1, 1, 1, 1), **TINY
    ),
    "A single logit": lambda _: cnn(1),
    "Regression": lambda _: ng.Model(cnn(1), task="regression", tolerance=0.01),
    "`.pt2`": lambda folder: ng.load_network(export(cnn(), (1, 16, 16), "pt2 1", folder)),
    "ONNX": lambda folder: ng.load_network(export(cnn(), (1, 16, 16), "old-onnx", folder)),
    "Keras": lambda folder: ng.load_network(keras_file(folder)),
    "Text": lambda _: text_model(),
    "Feature vectors": lambda _: nn.Sequential(nn.Linear(256, 9), nn.ReLU(), nn.Linear(9, 4)),
}


@cache
def subject(kind, folder):
    """Its labels are the model's own answers."""
    model, sets = MODELS[kind](folder), []
    for seed in range(2):
        x = quadrants(24, seed, 16)[0]
        if kind == "Text":
            x = torch.utils.data.Subset(
                [f"{seed} {'word ' * (n % 5)}{n}" for n in range(24)], range(24)
            )
        x = x.flatten(1) if kind == "Feature vectors" else x
        outputs = next(ng.activations(model, x)).logits
        y = outputs if kind == "Regression" else outputs.argmax(1)
        sets.append(torch.utils.data.StackDataset(x, y))
    return model, *sets


def work(command, model, train, test, out):
    """Whether the command gave a result of substance."""
    if command == "cover":
        return ng.cover(model, test, profile=ng.profile(model, train)).accuracy == 1
    if command == "select":
        return len(set(ng.select(model, test, budget=5, val=train).selected)) == 5
    if command == "maps":
        ranking = ng.rank_maps(model, test, top=2, heal=True, attack=True, samples=1, steps=1)
        return max(entry.fvs for entry in ranking.maps) > 0
    if command == "attack":
        return ng.attack(model, test, method="fgsm").distances[:, 0].min() > 0
    if command == "fuzz":
        found = ng.fuzz(model, test, space="linf", eps=0.9, passes=8, limit=6)
        return ng.replay(model, found).still_failing == found.failures and found.passes > 0
    if command == "repair":
        done = ng.repair(model, train, val=test, steps=2, samples=4, control=False)
        net = getattr(model, "net", model)
        return any(not torch.equal(done.weights[k], v) for k, v in net.state_dict().items())
    done = ng.audit(model, train=train, test=test, out=out, fuzz_inputs=2, mutations="shift")
    return done.complete and done["accuracy"]["accuracy"] == 1


def test_the_table_has_a_row_for_each_kind():
    assert {kind for kind, _, _ in CELLS} == set(MODELS)


@pytest.mark.parametrize(("kind", "command", "cell"), CELLS)
def test_the_cell(kind, command, cell, tmp_path, tmp_path_factory):
    model, train, test = subject(kind, tmp_path_factory.getbasetemp())
    with warnings.catch_warnings(action="ignore"):
        if cell.startswith("yes"):
            assert work(command, model, train, test, tmp_path)
        else:
            with pytest.raises(ng.InputError, match=r"needs (images|classes)"):
                work(command, model, train, test, tmp_path)
