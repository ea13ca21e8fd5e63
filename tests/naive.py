"""The criteria as the papers state them, in plain loops. A layer is a list of rows of floats."""

import math
import statistics

MARGIN = 4e-6


def _neurons(train, test):
    for seen, tried in zip(train, test, strict=True):
        yield from zip(zip(*seen, strict=True), zip(*tried, strict=True), strict=True)


def _range(seen):
    low, high = min(seen), max(seen)
    return low, high, MARGIN * max(abs(low), abs(high))


def kmnc(train, test, k):
    shares = []
    for seen, tried in _neurons(train, test):
        low, high, margin = _range(seen)
        inside = [v for v in tried if low != high and low - margin <= v <= high + margin]
        hit = {min(max(math.floor(k * (v - low) / (high - low)), 0), k - 1) for v in inside}
        shares.append(len(hit) / k)
    return statistics.fmean(shares)


def _corners(train, test, c):
    for seen, tried in _neurons(train, test):
        low, high, margin = _range(seen)
        reach = c * statistics.pstdev(seen) + margin
        yield max(tried) > high + reach, min(tried) < low - reach


def nbc(train, test, c):
    return statistics.fmean(above + below for above, below in _corners(train, test, c)) / 2


def snac(train, test, c):
    return statistics.fmean(above for above, _ in _corners(train, test, c))


def _top(row, k):
    return sorted(range(len(row)), key=lambda n: (-row[n], n))[:k]


def tknc(train, test, k):
    covered = sum(len({n for row in layer for n in _top(row, k)}) for layer in test)
    return covered / sum(len(layer[0]) for layer in test)


def tknp(train, test, k, form=frozenset):
    return len({tuple(form(_top(row, k)) for row in rows) for rows in zip(*test, strict=True)})


def tknp_ordered(train, test, k):
    return tknp(train, test, k, tuple)


def nc(tensors, t):
    """`tensors` holds, for each layer and input, a list of channels, each a list of floats."""
    covered = set()
    for number, layer in enumerate(tensors):
        for channels in layer:
            low, high = min(map(min, channels)), max(map(max, channels))
            for n, channel in enumerate(channels):
                if low != high and statistics.fmean(v - low for v in channel) / (high - low) > t:
                    covered.add((number, n))
    return len(covered) / sum(len(layer[0]) for layer in tensors)
