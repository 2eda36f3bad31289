"""Copies a run's embeddings, which are not events: a config, and the files that it names."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format

from asynclog._commands.outputs import copy_file, path_in
from asynclog._io.storage import Storage, StoredFile
from asynclog._reading.selection import Globs
from asynclog._util.warn import warn
from asynclog.proto.plugins_pb2 import ProjectorConfig

_CONFIG = "projector_config.pbtxt"
_CHECKPOINT_LIST = "checkpoint"  # TensorFlow's note of a folder's latest checkpoint


def copy_embeddings(storages: Sequence[Storage], run: str, exclude: Globs, draft: Path) -> None:
    """Of two sources' embeddings with the same name, the later one stays."""
    listed: dict[str, tuple[_RunFolder, ProjectorConfig, ProjectorConfig.Embedding]] = {}
    for folder in (_RunFolder(storage, run, draft) for storage in storages):
        config = folder.read_config()
        for entry in reversed(config.embeddings):  # within a config, the first of a name wins
            if re.sub(r":\d+$", "", entry.tensor_name) not in exclude:
                listed[entry.tensor_name] = folder, config, entry
    copy = ProjectorConfig()
    for name, (folder, config, entry) in sorted(listed.items(), key=lambda item: item[0]):
        try:
            folder.copy_files_of(entry, config)
        except LookupError as error:  # one missing file would break the Projector for every run
            warn(f"run {run!r}: the embedding {name!r} is left out: {error} is not in the run")
        else:
            copy.embeddings.append(entry)
    if copy.embeddings:
        text = text_format.MessageToString(copy, as_utf8=False)
        path_in(draft, f"{run}/{_CONFIG}").write_text(text, "ascii")


class _RunFolder:
    """A run in one source, and the paths that its files have got in the copy."""

    def __init__(self, storage: Storage, run: str, draft: Path) -> None:
        self._storage = storage
        self._run = run
        self._draft = draft
        self._copied: dict[str, str] = {}

    def read_config(self) -> ProjectorConfig:
        try:
            return text_format.Parse(self._read(_CONFIG), ProjectorConfig())
        except (text_format.ParseError, UnicodeDecodeError) as error:
            warn(f"run {self._run!r}: the embeddings are left out: {_CONFIG}: {error}")
            return ProjectorConfig()

    def copy_files_of(self, entry: ProjectorConfig.Embedding, config: ProjectorConfig) -> None:
        """Points `entry` at the copies. Raises `LookupError` for a path with no file in the run."""
        places = [(entry, f"{part}_path") for part in ("tensor", "metadata", "bookmarks")]
        files = [
            (message, field, self._find(getattr(message, field)))
            for message, field in [*places, (entry.sprite, "image_path")]
            if getattr(message, field)
        ]
        if not entry.tensor_path:
            self._copy_checkpoint(config)
        for message, field, file in files:
            setattr(message, field, self._copy(file))

    def _copy_checkpoint(self, config: ProjectorConfig) -> None:
        """TensorFlow leaves the vectors in a checkpoint, which is some files with one prefix."""
        latest = re.match(r'model_checkpoint_path: "(.*)"', self._read(_CHECKPOINT_LIST))
        prefix = config.model_checkpoint_path or (latest[1] if latest else _CHECKPOINT_LIST)
        stem = self._find(f"{prefix}.index").relative.removesuffix(".index")
        for file in self._storage.list_files(posixpath.basename(stem)):
            if file.relative.startswith(f"{stem}."):
                copy_file(self._storage, file, path_in(self._draft, file.relative))
        # Named here, since TensorBoard takes a path in the config from its working directory.
        relative = posixpath.relpath(stem, self._run)
        line = f'model_checkpoint_path: "{relative}"\n'
        path_in(self._draft, f"{self._run}/{_CHECKPOINT_LIST}").write_text(line, "utf-8")

    def _find(self, path: str) -> StoredFile:
        relative = path.replace("\\", "/")
        if os.path.isabs(path):
            folder = self._storage.canonical_name() + self._run
            relative = Path(os.path.relpath(os.path.realpath(path), folder)).as_posix()
        relative = posixpath.normpath(relative)
        is_inside = relative.partition("/")[0] not in ("", "..")
        file = self._storage.find(self._below_run(relative)) if is_inside else None
        if file is None:
            raise LookupError(path)
        return file

    def _read(self, name: str) -> str:
        file = self._storage.find(self._below_run(name))
        if file is None:
            return ""
        with self._storage.open(file) as stream:
            return stream.read().decode("utf-8-sig")

    def _copy(self, file: StoredFile) -> str:
        if file.relative not in self._copied:
            relative = posixpath.relpath(file.relative, self._run)
            while (self._draft / self._run / relative).exists():  # from another source
                relative = f"joined/{relative}"
            copy_file(self._storage, file, path_in(self._draft, self._below_run(relative)))
            self._copied[file.relative] = relative
        return self._copied[file.relative]

    def _below_run(self, relative: str) -> str:
        return posixpath.normpath(f"{self._run}/{relative}")
