"""A RecordIO file of labelled images as a map-style dataset."""

from __future__ import annotations

import contextlib
import errno
import operator
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asynclog._io.streams import ClosedOnExit, StrPath
from asynclog._io.urls import local_path
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.recordio._decoding import decode_rgb
from asynclog.recordio._files import MXIndexedRecordIO
from asynclog.recordio._header import IRHeader, detection_layout, unpack

_LAYOUT_SAMPLES = 8  # one label may look like a detection label by chance


class ImageRecordDataset(ClosedOnExit):
    """A RecordIO file of labelled images, for a torch `DataLoader` or any loop.

    A sample is an RGB uint8 array of shape (H, W, 3), and its label. `keys` has each sample's key.
    It reads the layouts of `RecBuilder`, im2rec and MS1M.

    Args:
        path: A local `.rec` file with its `.idx` beside it, or their directory.
        transform: Applied to each image.
        all_labels: By default the label is the class: the first stored number, as an int if it is
            whole. With True it is a float32 array of every stored number. A detection dataset has
            no class for each image, and gives a warning without this.

    Raises:
        FileNotFoundError: There is no `.rec` file, or no index.
        InvalidValueError: The directory holds several `.rec` files, and none is `train.rec`.
        CorruptDataError: The index is malformed, or the record of key 0 is damaged.
    """

    def __init__(
        self,
        path: StrPath,
        transform: Callable[[NDArray[np.uint8]], Any] | None = None,
        *,
        all_labels: bool = False,
    ) -> None:
        records = _find_records(Path(local_path(path)))
        index = records.with_suffix(".idx")
        if not index.exists():
            raise FileNotFoundError(
                errno.ENOENT, "No index; asynclog.recordio.build_index makes one", str(index)
            )
        self.transform = transform
        self._all_labels = all_labels
        self._records = MXIndexedRecordIO(index, records, "r")
        try:
            self.keys: NDArray[np.int64] = self._image_keys()
            if not all_labels:
                self._warn_of_detection()
        except BaseException:
            self.close()
            raise

    def _image_keys(self) -> NDArray[np.int64]:
        listed, distinct = self._records.keys, self._records.idx
        keys: NDArray[np.int64] = np.array(listed if len(listed) == len(distinct) else [*distinct])
        if 0 not in distinct:
            return keys
        header, body = self._read(0)
        if header.flag != 2 or body:
            return keys
        # The MS1M layout: this header, then the images, then a record for each identity.
        keys = np.sort(keys[keys > 0])
        first_identity = int(np.nan_to_num(header.label[0]).clip(0, 2**62))
        count = int(keys.searchsorted(first_identity))
        # The header is float32, so past 2**24 keys its boundary can be a little off.
        while count and not self._read(keys[count - 1])[1]:
            count -= 1
        while count < len(keys) and self._read(keys[count])[1]:
            count += 1
        return keys[:count]

    def _warn_of_detection(self) -> None:
        with contextlib.suppress(CorruptDataError):  # raised when that sample is asked for
            layouts = {detection_layout(self._read(key)[0]) for key in self.keys[:_LAYOUT_SAMPLES]}
            if len(layouts) == 1 and (layout := layouts.pop()):
                start, width = layout
                warn(
                    f"{self._records.uri} looks like a detection dataset: each label starts with "
                    f"its header width, {start}, which is not a class. Pass all_labels=True, and "
                    f"label[{start}:].reshape(-1, {width}) has each object's class and box"
                )

    def _read(self, key: Any) -> tuple[IRHeader, bytes]:
        payload = self._records.read_idx(int(key))
        try:
            return unpack(payload)
        except CorruptDataError as error:
            raise self._with_location(error, key) from None

    def _with_location(self, error: CorruptDataError, key: Any) -> CorruptDataError:
        records = self._records
        return CorruptDataError(f"key {key}: {error.reason}", records.uri, records.idx[key])

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, position: int) -> tuple[Any, Any]:
        """The image and the label at `position`. A negative position counts from the end.

        Raises:
            IndexError: There is no such sample.
            CorruptDataError: The record is damaged or holds no image.
        """
        key = self.keys[operator.index(position)]
        header, body = self._read(key)
        try:
            image = decode_rgb(body)
        except CorruptDataError as error:
            raise self._with_location(error, key) from error.__cause__
        return image if self.transform is None else self.transform(image), self._label(header)

    def _label(self, header: IRHeader) -> Any:
        if self._all_labels:
            return np.array(header.label, np.float32, ndmin=1)
        first = float(header.label[0] if header.flag else header.label)
        return int(first) if first.is_integer() else first

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (self[position] for position in range(len(self)))

    def close(self) -> None:
        """Let go of the file. Closing twice is fine."""
        self._records.close()


def _find_records(path: Path) -> Path:
    if not path.is_dir():
        found = [path.with_suffix(".rec") if path.suffix == ".idx" else path]
    elif (path / "train.rec").exists():
        found = [path / "train.rec"]
    else:
        found = sorted(file for file in path.glob("*.rec") if not file.name.startswith("."))
    if len(found) > 1:
        names = ", ".join(repr(file.name) for file in found)
        raise InvalidValueError(f"{path} holds several .rec files, so name one: {names}")
    if not found or not found[0].exists():
        raise FileNotFoundError(errno.ENOENT, "No .rec file", os.fspath(path))
    return found[0]
