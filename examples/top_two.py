"""A task of your own: an input is right if its class is among the model's two highest scores.

Use it with --task top_two.py:TopTwo.
"""

import torch

import neurogauge as ng


class TopTwo(ng.Task):
    name = "top-two"
    labelling = ng.ClassLabelling  # Labels are class numbers, as for a classifier.
    meaning = "Right means that the label is among the two highest scores."

    def predictions(self, outputs):
        return outputs.argmax(1)

    def margins(self, outputs, labels):
        """There is one way to fail: two other classes are ahead of the label."""
        others = outputs.scatter(1, labels[:, None], -torch.inf)
        return others.topk(2).values[:, 1:] - outputs.gather(1, labels[:, None])

    def fault_name(self, way, label, names):
        return f"{self.spell(label, names)} drops out of the top two"

    def metrics(self, outputs, labels):
        return {"top_one": ng.Ratio((outputs.argmax(1) == labels).sum(), len(labels))}
