"""Join the means and spreads of two parts of the data (Chan, Golub and LeVeque)."""

from torch import Tensor


def joined_mean(
    mean: Tensor, count: Tensor, other_mean: Tensor, other_count: Tensor | int
) -> tuple[Tensor, Tensor, Tensor]:
    """The joint mean; the gap between the two; and the weight with which the gap's square adds
    to the sums of squared deviations. It stays exact where the spread is tiny beside the mean.
    """
    gap, total = other_mean - mean, count + other_count
    return mean + gap * (other_count / total), gap, count * other_count / total
