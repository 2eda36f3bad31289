"""`asynclog check`."""

from __future__ import annotations

import contextlib
import os
import shutil
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from asynclog._formats.compression import Compressor
from asynclog._formats.signatures import Compression
from asynclog._formats.tfrecord_scan import Damage
from asynclog._io.sources import CHUNK_BYTES
from asynclog._io.storage import EVENT_FILE_MARK, Storage, StoredFile, open_storage
from asynclog._reading.scanning import Inflater, Progress
from asynclog._tools.formats import Format, classify
from asynclog._tools.outputs import new_files, new_folder
from asynclog._tools.record_index import RecordIOIndex, TFRecordIndex
from asynclog._tools.terminal import counted, progress, say
from asynclog._tools.verifying import Findings, verify
from asynclog.errors import InvalidValueError, TruncatedDataError

_LOADABLE_NAME = "events.out.tfevents.0.repaired"


def run(options: Namespace) -> int:
    storage = open_storage(options.path, options.storage_options)
    found = classify(storage, datasets_beside_logs=True)
    target = None
    if options.repair_to is not None:
        target = open_storage(options.repair_to, options.storage_options)
    records = problems = 0
    with (
        _copies(storage, found, target) as copies,
        progress("checking", sum(file.size for file, _ in found)) as advance,
    ):
        for (file, kind), copy in zip(found, copies, strict=True):
            findings = _check_file(storage, file, kind, copy, advance)
            lines = [f"{file.name}, {_describe(damage)}" for damage in findings.damage]
            lines += _check_index(storage, file, kind, findings, copy)
            for line in lines:
                say(line)
            if findings.unfinished:
                say(f"{file.name}, {_describe(findings.unfinished)}, perhaps still being written")
            records += findings.records
            problems += len(lines)
    verdict = f"damaged: {counted(problems, 'problem')}" if problems else "ok"
    say(f"{verdict}; {counted(records, 'good record')} in {counted(len(found), 'file')}")
    if target:
        say(f"wrote all that could be saved to {target.name}")
    return 1 if problems else 0


def _describe(damage: Damage) -> str:
    return f"offset {damage.offset} ({counted(damage.size, 'byte')}): {damage.reason}"


def _check_file(
    storage: Storage, file: StoredFile, kind: Format, copy: Path | None, advance: Progress
) -> Findings:
    inflater = Inflater(file.name)
    with storage.open(file) as stream, copy.open("wb") if copy else contextlib.nullcontext() as out:
        findings = verify(kind, inflater.read(stream, advance), out)
    if failure := inflater.failure:
        offset = failure.offset or 0
        damage = Damage(offset, file.size - offset, failure.reason)
        if kind == "log" and isinstance(failure, TruncatedDataError):
            findings.unfinished = damage
        else:
            findings.damage.append(damage)
    if copy and inflater.compression and kind != "log":  # TensorBoard reads only plain files
        _compress(copy, inflater.compression)
    return findings


def _index_name(name: str, kind: Format) -> str | None:
    """Where the dataset classes look for the index of a file."""
    if kind == "recordio" and (path := PurePosixPath(name)).suffix != ".idx":
        return str(path.with_suffix(".idx"))
    return f"{name}.idx" if kind == "tfrecord" else None


def _check_index(
    storage: Storage, file: StoredFile, kind: Format, findings: Findings, copy: Path | None
) -> list[str]:
    name = _index_name(file.relative or file.basename, kind)
    stored = (storage if file.relative else storage.parent()).find(name) if name else None
    if stored is None:
        return []
    index = (RecordIOIndex if kind == "recordio" else TFRecordIndex)(storage, stored, findings)
    if copy and (copied_name := _index_name(copy.name, kind)):
        with copy.with_name(copied_name).open("xb") as out:
            out.writelines(index.lines_for_copy())
    return [f"{stored.name}: {problem}" for problem in index.problems]


@contextlib.contextmanager
def _copies(
    storage: Storage, found: list[tuple[StoredFile, Format]], target: Storage | None
) -> Iterator[list[Path | None]]:
    """Where the repaired copy of each file goes."""
    if target is None:
        yield [None] * len(found)
        return
    file, kind = found[0]
    name = os.path.basename(target.name)
    if file.relative:
        if Path(target.name).resolve().is_relative_to(Path(storage.name).resolve()):
            raise InvalidValueError(
                f"{target.name} is inside {storage.name}, which stays untouched"
            )
        with new_folder(target) as draft:
            yield [_place_for(file, draft) for file, _ in found]
            _copy_other_files(storage, draft)
    elif not name or os.path.isdir(target.name) or (kind == "log" and EVENT_FILE_MARK not in name):
        is_loadable = kind != "log" or EVENT_FILE_MARK in file.basename
        with new_folder(target) as draft:
            yield [draft / (file.basename if is_loadable else _LOADABLE_NAME)]
    else:
        names = [name, index] if (index := _index_name(name, kind)) else [name]
        with new_files(target.parent(), names) as draft:
            yield [draft / name]


def _place_for(file: StoredFile, draft: Path) -> Path:
    path = draft / file.relative
    if not path.resolve().is_relative_to(draft.resolve()):  # an object's name can hold `..`
        raise InvalidValueError(f"the name {file.name} leads outside the copy")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _copy_other_files(storage: Storage, draft: Path) -> None:
    """Such as the projector's vectors, without which the copy would show less."""
    others = [file for file in storage.list_files() if not (draft / file.relative).exists()]
    with progress("copying", sum(file.size for file in others)) as advance:
        for file in others:
            with storage.open(file) as stream, _place_for(file, draft).open("xb") as out:
                shutil.copyfileobj(stream, out)
            advance(file.size)


def _compress(path: Path, compression: Compression) -> None:
    plain = path.rename(path.with_name(f".{os.urandom(8).hex()}"))
    with plain.open("rb") as source, path.open("xb") as out:
        chunks = iter(partial(source.read, CHUNK_BYTES), b"")
        if compression == "xz":
            import lzma  # some builds of Python lack it

            with lzma.open(out, "wb") as packed:
                packed.writelines(chunks)
        else:
            compressor = Compressor(compression)
            out.writelines(map(compressor.compress, chunks))
            out.write(compressor.finish())
    plain.unlink()
