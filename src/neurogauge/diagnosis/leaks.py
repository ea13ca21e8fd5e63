"""Test inputs that are copies of training inputs.

A copy is far closer to its original than to the next few training inputs. Closeness alone would
not do, since in some data, such as plain trousers, everything is close to something.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from neurogauge.diagnosis.likeness import mismatch, nearest
from neurogauge.diagnosis.scanning import Scan
from neurogauge.diagnosis.statistics import standardised, where
from neurogauge.results.diagnosis import Leak, Similar

MOST_SIMILAR = 500
_NEIGHBOURS = 8
_MOST_MISMATCH = 0.3


def find_leaks(train: Scan, test: Scan, are_texts: bool) -> tuple[list[Leak], list[Similar]]:
    """The copies, the surest first; and the most similar pairs, copies or not."""
    if "thumbnail" in test:
        rows, difference, copied, similar = _of_images(train, test)
    else:
        rows, difference, copied = _of_rows(train["row"], test["row"], are_texts)
        similar = rows, 1 - difference
    order = where(copied)[difference[copied].argsort(stable=True)]
    leaks = [
        Leak(index=index, train_index=other, difference=round(amount, 4))
        for index, other, amount in _triples(train, test, order, rows, difference)
    ]
    order = similar[1].argsort(descending=True, stable=True)[:MOST_SIMILAR]
    return leaks, [
        Similar(index=index, train_index=other, similarity=round(amount, 4))
        for index, other, amount in _triples(train, test, order, *similar)
    ]


def _triples(
    train: Scan, test: Scan, order: Tensor, rows: Tensor, amounts: Tensor
) -> list[tuple[int, int, float]]:
    columns = test["index"][order], train["index"][rows[order]], amounts[order]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _of_images(train: Scan, test: Scan) -> tuple[Tensor, Tensor, Tensor, tuple[Tensor, Tensor]]:
    scores, candidates = nearest(test["spectrum"], train["spectrum"], _NEIGHBOURS)
    similar = candidates[:, 0], scores[:, 0]
    if "middle" in test:  # The maps also know a shot that was cropped or retouched.
        scores, rows = (part[:, 0] for part in nearest(test["middle"], train["middle"], 1))
        waves = (test["spectrum"].float() * train["spectrum"][rows].float()).sum(1)
        similar = rows, 0.8 * scores + 0.2 * waves
        known = (candidates == rows[:, None]).any(1)
        candidates[:, -1] = torch.where(known, candidates[:, -1], rows)

    def compare(tests: Tensor, columns: list[int]) -> Tensor:
        found = [
            mismatch(
                test["thumbnail"][part].repeat_interleave(len(columns), 0),
                train["thumbnail"][candidates[part][:, columns].flatten()],
            )
            for part in tests.split(256 // len(columns))
            if len(part)
        ]
        return torch.cat([torch.zeros(0), *found]).view(-1, len(columns))

    count, everyone = candidates.shape[1], torch.arange(len(test))
    near = where(
        compare(everyone, sorted({0, min(1, count - 1), count - 1})).amin(1) < _MOST_MISMATCH
    )
    table = torch.ones(len(test), count)
    table[near] = compare(near, list(range(count)))
    table, order = table.sort(dim=1, stable=True)
    rows, least = candidates.gather(1, order[:, :1])[:, 0], table[:, 0]

    # The same garment in another shade is a look-alike, so a change of tone needs a closer match.
    ours, theirs = test.traits, train.only(rows).traits
    scale = torch.maximum(ours["contrast"], theirs["contrast"])
    same_tone = (ours["brightness"] - theirs["brightness"]).abs() < 0.05 * scale
    same_tone &= (ours["contrast"] - theirs["contrast"]).abs() < 0.1 * scale
    stands_out = least < torch.where(same_tone, 0.5, 0.27) * table[:, min(3, count - 1)]
    stands_out |= least < 0.1 * table[:, -1]  # The training data may hold it several times.
    return rows, least, (least < _MOST_MISMATCH) & stands_out, similar


def _of_rows(train: Tensor, test: Tensor, are_texts: bool) -> tuple[Tensor, Tensor, Tensor]:
    if are_texts:
        train, test = F.normalize(train), F.normalize(test)
    else:
        train, test = standardised(train, clip=False), standardised(test, train, clip=False)
    # With these further columns, the highest dot product is the least distance.
    bank = torch.cat([train, -train.square().sum(1, keepdim=True) / 2], 1)
    candidates = nearest(F.pad(test, (0, 1), value=1), bank, _NEIGHBOURS)[1]
    distances = torch.stack([(test - train[rows]).norm(dim=1) for rows in candidates.T], 1)
    distances, order = distances.sort(dim=1, stable=True)
    least, usual = distances[:, 0], distances[:, -1]
    # A text may have a word changed. Numbers may only have been rounded.
    copied = (least < 0.45 * usual) & (least < 0.6) if are_texts else least < 0.01 * usual
    return candidates.gather(1, order[:, :1])[:, 0], least, copied


def share_repeated(train: Scan) -> float:
    """The share of a table's training rows that equal another, as they do if it has few values."""
    counts = train["row"].unique(dim=0, return_counts=True)[1]
    return float(counts[counts > 1].sum() / len(train))
