"""Logged images, audio, text and tensors as files: `<run>/<tag>/<step>.<type>`."""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from asynclog._commands.tables import as_text_cell, to_csv
from asynclog._io.storage import ROOT_RUN
from asynclog._reading.values import LoggedValue
from asynclog._util.folder_names import portable_folder_name

MEDIA_KINDS = ("image", "audio", "text", "tensor")

_INDEX = "index.csv"


def write_media(values: Iterable[LoggedValue], root: Path) -> int:
    """Write a file for each value, and an index of them. Returns the number of values."""
    folders = _Folders(root)
    repeats: Counter[tuple[PurePosixPath, int]] = Counter()
    with (root / _INDEX).open("x", encoding="utf-8", newline="") as index:
        index.write("run,tag,step,wall_time,kind,file\n")
        for value in values:
            folder = folders.of(value.run, value.tag)
            repeats[folder, value.step] += 1
            repeat = repeats[folder, value.step]
            suffix, content = _as_file(value)
            path = folder / f"{value.step:08}{f'_{repeat}' * (repeat > 1)}.{suffix}"
            (root / path).write_bytes(content)
            run, tag, file = map(as_text_cell, (value.run, value.tag, str(path)))
            index.write(to_csv([(run, tag, value.step, value.wall_time, value.kind, file)]))
    return repeats.total()


class _Folders:
    """Owns the folder of each run and tag, which is one level deep whatever the name holds."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._runs = {ROOT_RUN: PurePosixPath()}
        self._tags: dict[tuple[str, str], PurePosixPath] = {}
        self._uses: Counter[str] = Counter([_INDEX])

    def of(self, run: str, tag: str) -> PurePosixPath:
        if run not in self._runs:
            self._runs[run] = self._make(PurePosixPath(), run)
        if (run, tag) not in self._tags:
            self._tags[run, tag] = self._make(self._runs[run], tag)
        return self._tags[run, tag]

    def _make(self, parent: PurePosixPath, text: str) -> PurePosixPath:
        name = portable_folder_name(text)
        key = str(parent / name).casefold()  # some file systems ignore case
        self._uses[key] += 1
        folder = parent / (name if self._uses[key] == 1 else f"{name}~{self._uses[key]}")
        (self._root / folder).mkdir()
        return folder


def _as_file(logged: LoggedValue) -> tuple[str, bytes]:
    value = logged.value
    if logged.kind == "image":
        return value.format or "bin", value.data
    if logged.kind == "audio":
        return "wav", value.data
    if logged.kind == "text":
        if isinstance(value, str):
            return "txt", value.encode()
        return "json", json.dumps(value).encode()
    stream = io.BytesIO()
    np.save(stream, value.astype(bytes) if value.dtype == object else value, allow_pickle=False)
    return "npy", stream.getvalue()
