"""What an audit keeps of each input, so that its steps decode it once and run it once."""

from collections.abc import Sequence

from torch import Tensor

_OVERHEAD = 600  # Bytes of a tensor, besides its numbers.


class Shelf:
    """Tensors by the position of their input. It takes no more once it is full."""

    def __init__(self, room: int) -> None:
        self._room, self._held = room, dict[int, tuple[Tensor, ...]]()
        self._maker: object = None

    def is_for(self, maker: object) -> bool:
        """Whether its tensors were made that way. The first to ask decides."""
        self._maker = maker if self._maker is None else self._maker
        return self._maker == maker

    def get(self, position: int) -> tuple[Tensor, ...] | None:
        """They must not be written to."""
        return self._held.get(position)

    def put(self, position: int, tensors: Sequence[Tensor]) -> None:
        size = sum(tensor.nbytes + _OVERHEAD for tensor in tensors)
        if size <= self._room and position not in self._held:
            self._room -= size
            self._held[position] = tuple(tensor.clone() for tensor in tensors)


class Memory:
    """Of one data set.

    Attributes:
        images: Decoded and resized, with any boxes or mask.
        passes: The model's outputs on the unchanged input, and its neuron values if it has layers.
    """

    def __init__(self) -> None:
        self.images, self.passes = Shelf(160 * 2**20), Shelf(64 * 2**20)
