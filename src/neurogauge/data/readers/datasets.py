"""PyTorch's `Dataset` and `DataLoader`."""

from abc import abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence, Sized
from contextlib import closing
from typing import Any, cast

import numpy as np
import torch
from PIL.Image import Image
from torch.utils import data as torch_data

from neurogauge.data.labels import as_labels
from neurogauge.data.padding import masked
from neurogauge.data.readers.arrays import as_tensor
from neurogauge.data.readers.column_names import (
    ARRAY_INPUTS,
    ARRAY_LABELS,
    TEXTS,
    USUAL_ARRAY_LABELS,
    find_key,
    plain_name,
)
from neurogauge.data.readers.texts import require_one_text
from neurogauge.data.source import Chunk, Indices, Item, Labels, Source
from neurogauge.runtime.errors import InputError, listing

_INPUTS = (*ARRAY_INPUTS, *TEXTS)
_PLAIN_SAMPLERS = (
    torch_data.SequentialSampler,
    torch_data.RandomSampler,
    torch_data.SubsetRandomSampler,
    torch_data.DistributedSampler,  # Which repeats inputs to fill its shares. We divide them anew.
)


def open_loader(loader: torch_data.DataLoader[Any]) -> Source:
    """Read a loader's inputs in their own order and in full, whatever it shuffles or drops."""
    sampler, dataset = loader.sampler, loader.dataset
    name = type(dataset).__name__
    if isinstance(sampler, torch_data.RandomSampler):
        each_once = not sampler.replacement and len(sampler) == len(cast(Sized, dataset))
    else:
        each_once = type(sampler) in _PLAIN_SAMPLERS
    if not each_once or loader.batch_size is None or type(loader) is not torch_data.DataLoader:
        return IterableSource(name, loader, batched=loader.batch_sampler is not None)
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        dataset = torch_data.Subset(dataset, sorted(map(int, sampler.indices)))
    return DatasetSource(name, dataset, loader)


class _UsersData(Source):
    """Data whose labels are known only as its inputs are read."""

    @abstractmethod
    def _chunks(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]: ...

    def read(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        with closing(self._chunks(picks, batch_size)) as chunks:
            for chunk in chunks:
                self.latest_labels = chunk.labels
                yield chunk


class DatasetSource(_UsersData):
    """A data set with a length and random access."""

    def __init__(
        self, name: str, dataset: Any, loader: torch_data.DataLoader[Any] | None = None
    ) -> None:
        self.name, self.dataset, self.loader, self.size = name, dataset, loader, len(dataset)
        self.stated_classes = _classes_of(dataset)

    def _chunks(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        batches = list(self.batched(picks, batch_size))
        if self.loader is None:
            for index in batches:
                yield _from_items([self.dataset[i] for i in index.tolist()], index, self.name)
            return
        loader = torch_data.DataLoader(
            self.dataset,
            batch_sampler=[index.tolist() for index in batches],
            collate_fn=self.loader.collate_fn,
            num_workers=self.loader.num_workers,
            worker_init_fn=self.loader.worker_init_fn,
            multiprocessing_context=self.loader.multiprocessing_context,
            generator=torch.Generator(),  # Or it would draw from the user's random numbers.
        )
        for index, batch in zip(batches, loader, strict=True):
            x, y = _from_batch(batch, self.name)
            if len(x) != len(index):
                raise InputError(
                    f"The collate_fn of {self.name} made {len(x)} inputs from {len(index)} items. "
                    "It must keep one for each."
                )
            yield Chunk(x, y, index)

    def strata(self) -> Indices:
        targets = getattr(self.dataset, "targets", None)  # torchvision's, known without reading.
        if targets is not None and np.ndim(targets) == 1 and len(targets) == self.size:
            return np.unique(np.asarray(targets), return_inverse=True)[1]
        return super().strata()


class IterableSource(_UsersData):
    """Items or batches that can only be read from the start."""

    def __init__(self, name: str, iterable: Iterable[Any], batched: bool) -> None:
        self.name, self.iterable, self.is_batched = name, iterable, batched
        self.stated_classes = _classes_of(iterable)

    def _chunks(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        read = self._batches if self.is_batched else self._items
        yield from read(picks, batch_size)

    def _batches(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        start = 0
        for batch in self.iterable:
            x, y = _from_batch(batch, self.name)
            index = np.arange(start, start + len(x))
            wanted = index if picks is None else index[np.isin(index, picks)]
            for part in self.batched(wanted, batch_size):
                yield Chunk(x[part - start], None if y is None else y[part - start], part)
            start += len(x)

    def _items(self, picks: Indices | None, batch_size: int) -> Generator[Chunk]:
        wanted = None if picks is None else set(picks.tolist())
        held: dict[int, Any] = {}
        for position, item in enumerate(self.iterable):
            if wanted is None or position in wanted:
                held[position] = item
            if len(held) == batch_size:
                yield _from_items(list(held.values()), np.array(list(held)), self.name)
                held = {}
        if held:
            yield _from_items(list(held.values()), np.array(list(held)), self.name)


def _classes_of(data: Any) -> tuple[str, ...] | None:
    """The names that a data set gives its class numbers, as torchvision's do in `classes`."""
    if getattr(data, "target_transform", None) is not None:  # Which may number them anew.
        return None
    names = getattr(data, "classes", None)
    if isinstance(names, list | tuple | np.ndarray) and np.iterable(names):
        numbers = {str(name): n for n, name in enumerate(names) if isinstance(name, str)}
        stated = getattr(data, "class_to_idx", numbers)
        trusted = len(numbers) == len(names) > 0 and stated == numbers
        return tuple(numbers) if trusted else None
    if isinstance(data, torch_data.Subset | torch_data.DataLoader):
        return _classes_of(data.dataset)
    if isinstance(data, torch_data.ConcatDataset):
        orders = set(map(_classes_of, data.datasets))
        return orders.pop() if len(orders) == 1 else None
    return None


def _from_mapping(item: Mapping[Any, Any], where: str) -> tuple[Any, Any]:
    own, label = find_key(item, _INPUTS), find_key(item, ARRAY_LABELS)
    x, y = item.get(own), item.get(label)
    if x is None or isinstance(x, str):
        require_one_text([item], where, warns=False)
    if x is None:
        raise InputError(
            f"The items of {where} have the keys {listing(item)}. "
            "Name the input one of: x, image, pixel_values, input, input_ids, text."
        )
    if "attention_mask" in item and own == "input_ids":
        x = masked(torch.as_tensor(x), torch.as_tensor(item["attention_mask"]))
    is_name = isinstance(y[0] if isinstance(y, list | tuple) and y else y, str)
    if is_name and plain_name(str(label)) not in USUAL_ARRAY_LABELS:
        y = None  # Such as a `category` that only describes the input.
    return x, y


def _split(item: Any, where: str) -> tuple[Any, Any]:
    """The input and the label, or None, of one item or one batch."""
    if isinstance(item, Mapping):
        x, y = _from_mapping(item, where)
    elif isinstance(item, tuple | list) and item:
        x, y = item[0], item[1] if len(item) > 1 else None
    else:
        x, y = item, None
    if isinstance(x, Mapping) and "image" in x:  # All that an albumentations transform returns.
        x = x["image"]
    if not isinstance(x, Image | str) and not getattr(x, "ndim", 0):
        raise InputError(
            f"An input of {where} is of type {type(x).__name__}, with no axes. "
            "Each must be a tensor, an array, a PIL image or text, alone or paired with its label."
        )
    return x, y


def _from_batch(batch: Any, where: str) -> tuple[torch.Tensor, Labels | None]:
    x, y = _split(batch, where)
    labels = None if y is None else as_labels(y, where)
    if labels is not None and len(labels) != len(x):
        raise InputError(f"A batch of {where} has {len(x)} inputs but {len(labels)} labels.")
    return as_tensor(x, where), labels


def _from_items(items: Sequence[Any], index: Indices, where: str) -> Chunk:
    xs, ys = zip(*(_split(item, where) for item in items), strict=True)
    inputs: list[Item] = [x if isinstance(x, Image | str) else as_tensor(x, where) for x in xs]
    if all(y is None for y in ys):
        return Chunk(inputs, None, index)
    plain = [y.tolist() if isinstance(y, torch.Tensor) else y for y in ys]
    return Chunk(inputs, as_labels(plain, where), index)
