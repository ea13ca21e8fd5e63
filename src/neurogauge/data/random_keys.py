"""Hashes, and random numbers that depend only on their key.

A generator's output depends on what was drawn before, and so on batch size and sharding.
These numbers are a hash of (seed, purpose, input index, draw) instead.
"""

import hashlib

import numpy as np
import torch
from torch import Tensor

_START = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
_CACHED = 2**14  # Words that stay in the processor's cache through all rounds.


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


def _shift(words: Tensor, bits: int) -> Tensor:
    """A right shift that brings in zeros, which torch lacks for signed words."""
    return (words >> bits) & ((1 << (64 - bits)) - 1)


def mix(words: Tensor) -> Tensor:
    """SplitMix64 on int64 words. Stored pattern hashes depend on it: it must never change."""
    if words.is_cpu:  # NumPy's calls cost a fraction of torch's, and its words are unsigned.
        bits = words.numpy().reshape(-1).view(np.uint64) + np.uint64(_START)
        for start in range(0, len(bits), _CACHED):
            part = bits[start : start + _CACHED]
            for shift, factor in _ROUNDS:
                part ^= part >> np.uint64(shift)
                part *= np.uint64(factor)
        return torch.from_numpy(bits.view(np.int64).reshape(words.shape))
    words = words + _signed(_START)
    for shift, factor in _ROUNDS:
        words = (words ^ _shift(words, shift)).mul_(_signed(factor))
    return words


def keys(seed: int, purpose: str, index: Tensor) -> Tensor:
    """One random int64 for each input index."""
    digest = hashlib.sha256(f"{seed} {purpose}".encode()).digest()
    return mix(mix(index.long()) ^ int.from_bytes(digest[:8], "little", signed=True))


def uniform(key: Tensor, *shape: int) -> Tensor:
    """Floats in [0, 1) of shape (len(key), *shape)."""
    draws = mix(torch.arange(torch.Size(shape).numel(), device=key.device))
    words = mix(key[:, None] ^ draws)
    highest = words.bitwise_right_shift_(40).bitwise_and_(2**24 - 1)
    return highest.float().div_(2**24).reshape(len(key), *shape)
