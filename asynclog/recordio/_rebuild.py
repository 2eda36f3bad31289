"""Making a lost index again from the records."""

from __future__ import annotations

import contextlib
import errno
import os
from array import array
from pathlib import Path
from typing import Literal

import numpy as np

from asynclog._formats.recordio import RECORDIO
from asynclog._io.durability import replacing
from asynclog._io.random_access import RecordFile
from asynclog._io.streams import StrPath
from asynclog._io.urls import local_path
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.recordio._header import unpack
from asynclog.recordio._index import index_line


def build_index(
    path: StrPath,
    index_path: StrPath | None = None,
    *,
    keys: Literal["auto", "position"] = "auto",
) -> Path:
    """Make the lost index of a `.rec` file again.

    Args:
        path: The local, uncompressed file.
        index_path: By default `path` with the suffix `.idx`.
        keys: With `"auto"`, the ids in the records' headers, as im2rec and insightface assign
            them. With `"position"`, or if a record has no header or an id repeats: 0, 1, 2, ...

    Returns:
        The index's path.

    Raises:
        FileExistsError: There is an index. It is never replaced, because the records may not be
            able to give its keys back.
        CorruptDataError: The file is damaged or cut.
        InvalidValueError: `keys` is unknown, or the file is compressed.
    """
    if keys not in ("auto", "position"):
        raise InvalidValueError(f"keys must be 'auto' or 'position', got {keys!r}")
    path = local_path(path)
    target = Path(path).with_suffix(".idx") if index_path is None else Path(local_path(index_path))
    if target.is_file() and target.stat().st_size:
        raise FileExistsError(errno.EEXIST, "Remove the old index first", os.fspath(target))
    offsets, ids = array("q"), array("Q")
    with contextlib.closing(RecordFile(path, RECORDIO)) as file:
        for offset, payload in file.scan():
            offsets.append(offset)
            if keys == "auto":
                try:
                    ids.append(unpack(payload)[0].id)
                except CorruptDataError:
                    keys = "position"
    ordered = np.sort(ids)
    has_ids = keys == "auto" and not (ordered[1:] == ordered[:-1]).any()
    with replacing(target) as index:
        index.writelines(map(index_line, ids if has_ids else range(len(offsets)), offsets))
    return target
