"""Moves an earlier attempt into the sub-run `previous-<n>`. A kill at any point hides nothing."""

from __future__ import annotations

import contextlib
import re

from google.protobuf import text_format

from asynclog._core.sink import Sink
from asynclog._events.runs import FolderRun
from asynclog._io import urls
from asynclog.proto.plugins_pb2 import ProjectorConfig

_CONFIG = "projector_config.pbtxt"
_PREVIOUS = re.compile(r"previous-([0-9]+)")
# Writers keep an embedding's files in the folder of its step. Other files are the user's own.
_IN_STEP_FOLDER = re.compile(r"-?[0-9]{4,}/(?!(.*/)?\.\./).+", re.DOTALL)
_MAX_REPLACED_BYTES = 64 * 2**20

Entry = ProjectorConfig.Embedding


class Embeddings:
    """The embeddings of the earlier attempt.

    A rerun may write one of its own before its first scalar shows that it is a rerun. The files
    which that replaces are kept in memory until then.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.replaced: dict[str, bytes] = {}

    def read(self, run: FolderRun) -> None:
        entries = _parse(run.read(_CONFIG)).embeddings
        self.entries = [each for each in entries if _IN_STEP_FOLDER.fullmatch(each.tensor_path)]

    def before_writing(self, step: int, run: FolderRun) -> None:
        names = [name for entry in self.entries for name in _files_of(entry)]
        for name in names:
            if name.startswith(f"{step:05d}/") and name not in self.replaced:
                has_room = sum(map(len, self.replaced.values())) < _MAX_REPLACED_BYTES
                self.replaced[name] = b""
                with contextlib.suppress(OSError):
                    self.replaced[name] = (run.read(name) if has_room else None) or b""

    def forget_replaced(self) -> None:
        self.replaced = dict.fromkeys(self.replaced, b"")


def move_to_previous(run: FolderRun, embeddings: Embeddings, sink: Sink) -> str:
    """Gives the new place of the earlier attempt."""
    numbers = [int(found[1]) for found in map(_PREVIOUS.fullmatch, run.list_names()) if found]
    folder = f"previous-{max(numbers, default=0) + 1}"

    # A config that names a missing file breaks the Projector, so embeddings are copied first.
    copied = _copy_embeddings(run, embeddings, folder)

    # The oldest file goes last. After a kill, the next writer still finds the start of the curves.
    newest = run.earlier_names[-1]
    while run.earlier_names:
        name = run.earlier_names[-1]
        with contextlib.suppress(FileNotFoundError):
            run.move(name, f"{folder}/{name}")
        run.earlier_names.pop()
        if name == newest:  # a live Python loader stops for good if the file that it reads is gone
            run.write(name, b"")

    if copied:
        _remove_embeddings(run, embeddings, copied, sink)
    return urls.join(run.name, folder)


def _copy_embeddings(run: FolderRun, embeddings: Embeddings, folder: str) -> list[Entry]:
    copied = []
    for entry in embeddings.entries:
        files = {name: embeddings.replaced.get(name) or run.read(name) for name in _files_of(entry)}
        if None not in files.values():
            for name, content in files.items():
                run.write(f"{folder}/{name}", content or b"")
            copied.append(entry)
    if copied:
        run.write(f"{folder}/{_CONFIG}", _as_text(ProjectorConfig(embeddings=copied)))
    embeddings.forget_replaced()
    return copied


def _remove_embeddings(
    run: FolderRun, embeddings: Embeddings, copied: list[Entry], sink: Sink
) -> None:
    """All but those at a step where this writer has stored one."""
    assert sink.folder is not None
    gone = [entry for entry in copied if entry.tensor_path not in embeddings.replaced]
    names = {entry.tensor_name for entry in gone}
    config = _parse(sink.folder.read_file(_CONFIG))  # it may still wait for its upload
    left = [entry for entry in config.embeddings if entry.tensor_name not in names]
    del config.embeddings[:]
    config.embeddings.extend(left)
    sink.folder.write_files({_CONFIG: _as_text(config)}, is_retry=False)
    for entry in gone:
        for name in _files_of(entry):
            run.remove(name)


def _files_of(entry: Entry) -> list[str]:
    paths = entry.tensor_path, entry.metadata_path, entry.sprite.image_path
    return [path for path in paths if _IN_STEP_FOLDER.fullmatch(path)]


def _parse(text: bytes | None) -> ProjectorConfig:
    try:
        return text_format.Parse((text or b"").decode(), ProjectorConfig())
    except (text_format.ParseError, UnicodeDecodeError):
        return ProjectorConfig()


def _as_text(config: ProjectorConfig) -> bytes:
    return text_format.MessageToString(config, as_utf8=False).encode()
