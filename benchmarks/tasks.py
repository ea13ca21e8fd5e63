"""Audit a published embedding model, and a multi-label head, on COCO photographs.

python benchmarks/tasks.py [embedding] [multilabel]

The reports are left in .cache/tasks. The head is fitted on coco-train, and scored on coco-val.
"""

import sys

import torch
from common import CACHE, DATA, print_table, tensors
from torch.nn import functional as F
from torchmetrics.functional import classification as reference

import neurogauge as ng

TRAIN, TEST = (DATA / f"coco-{part}/multilabel.csv" for part in ("train", "val"))


def with_head():
    """ResNet-18, with a linear layer for COCO's 80 labels in place of its own."""
    net = ng.load_network("timm:resnet18.a1_in1k")
    net.fc = torch.nn.Linear(512, 80)
    model = ng.Model(net, task="multilabel")
    x, y = tensors(model, TRAIN)
    with torch.no_grad():
        views = (model.normalise(view, True) for view in (x, x.flip(3)))
        features = torch.cat([net.global_pool(net.forward_features(view)) for view in views])
    optimiser = torch.optim.AdamW(net.fc.parameters(), 0.01, weight_decay=0.1)
    for _ in range(400):
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(net.fc(features), y.repeat(2, 1)).backward()
        optimiser.step()
    return model


def audited(model, name):
    options = {"train": TRAIN, "test": TEST, "pool": TEST, "time": "4m", "progress": True}
    done = ng.audit(model, out=CACHE / "tasks" / name, **options)
    fuzzed = done["fuzz"]
    return done, [
        ("Steps finished", ", ".join(done.results)),
        *((metric, f"{value:.4f}") for metric, value in done.to_dict()["metrics"].items()),
        ("Originals that fuzzing broke", f"{fuzzed['failing_seeds']} of {fuzzed['seeds']}"),
        ("The mutation that hurts most", done["tolerance"]["curves"][0]["name"]),
    ]


def embedding():
    model = ng.Model(ng.load_network("hf:facebook/dinov2-small"), tolerance=0.05)
    print_table((f"DINOv2-small, as {model.task.name}", ""), audited(model, "embedding")[1])


def multilabel():
    model = with_head()
    done, rows = audited(model, "multilabel")
    x, y = tensors(model, TEST)
    with torch.no_grad():
        z, y = model.net(model.normalise(x, True)), y.long()
    present = y.any(0)
    areas = reference.multilabel_average_precision(z[:, present], y[:, present], int(present.sum()))
    rows += [
        ("f1, by torchmetrics", f"{reference.multilabel_f1_score(z, y, 80, average='micro'):.4f}"),
        ("map, by torchmetrics", f"{areas:.4f}"),
        ("Faults among the picks", f"{done['select']['fdr']:.0%}"),
        ("Among random ones", f"{done['select']['baselines']['random']['fdr']:.0%}"),
    ]
    print_table(("ResNet-18 with a head", ""), rows)


if __name__ == "__main__":
    torch.manual_seed(0)
    for name in sys.argv[1:] or ("embedding", "multilabel"):
        {"embedding": embedding, "multilabel": multilabel}[name]()
