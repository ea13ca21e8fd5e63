"""`.npy` and `.npz` files, streamed rather than loaded."""

import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from neurogauge.data.readers.arrays import ArraySource, StoredArray, reading
from neurogauge.data.readers.column_names import ARRAY_INPUTS, ARRAY_LABELS, find_key, plain_name
from neurogauge.results import adversarial
from neurogauge.runtime.errors import InputError, listing, warn


def open_npy(path: Path) -> ArraySource:
    return ArraySource(str(path), _array(path, lambda: path.open("rb"), path.stat().st_size))


def open_npz(path: Path) -> ArraySource:
    with reading(path), zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

    def member(name: str | None) -> StoredArray | None:
        if name is None or name not in members:
            return None
        info = members[name]

        @contextmanager
        def open_member() -> Iterator[IO[bytes]]:
            with zipfile.ZipFile(path) as archive, archive.open(info.filename) as stream:
                yield stream

        return _array(path, open_member, info.file_size)

    x, y_name = member(find_key(members, ARRAY_INPUTS)), find_key(members, ARRAY_LABELS)
    if x is None:
        raise InputError(
            f"{path} has no array named x; it holds: {listing(members) or 'nothing'}. "
            "Save it with numpy.savez(path, x=inputs, y=labels)."
        )
    y = member(y_name)
    if y is not None and plain_name(str(y_name)) != "y" and y.shape[:1] != x.shape[:1]:
        y = None  # A list of the classes, perhaps.
    others = [name for name in members if name == y_name or "label" in name.lower()]
    if y is None and others:
        warn(
            f"{path} is read without labels. To use {listing(others)}, save it under the name y, "
            "with one label for each input."
        )
    source = ArraySource(str(path), x, None if y is None else y.whole())
    if (header := member(adversarial.HEADER)) is not None:
        source.made_with, source.normalisation = adversarial.read_setup(str(header.whole()), path)
    return source


def _array(
    path: Path, opener: Callable[[], AbstractContextManager[IO[bytes]]], capacity: int
) -> StoredArray:
    with reading(path), opener() as stream:
        old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        try:
            shape, fortran_order, dtype = read_header(stream)
        except (SyntaxError, TypeError, tokenize.TokenError) as error:
            raise ValueError("its header cannot be parsed") from error
        array = StoredArray(path, opener, stream.tell(), shape, dtype, fortran_order)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which are never loaded. "
            "Save one numeric array, or put images of mixed sizes in a folder."
        )
    array.require_room(capacity)
    return array
