"""`asynclog sync`: upload the spools that dead processes left."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from asynclog._commands.terminal import counted, print_line, print_message, progress
from asynclog._core.remote.orphans import FoundSpool, SpoolError, is_spool, remove_litter, spools_in
from asynclog._core.remote.spool import Place, spool_root
from asynclog._io import urls
from asynclog._io.storage import RemoteStorage
from asynclog.errors import InvalidValueError

_NAME_IT = "name its place with `asynclog sync SPOOL --to URL`"
# Where the search for the place of a spool with no place file begins, by the start of its label.
_STORES = {"file": "file:///", **{name: f"{name}://" for name in ("s3", "s3a", "gs", "gcs")}}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("spools", nargs="*", metavar="SPOOL", help="only these spools' folders")
    parser.add_argument(
        "--spool-dir", metavar="DIR", help="the writers' spool_dir, if it was not the default"
    )
    parser.add_argument(
        "--to", metavar="URL", help="the run that the named spools, whose writers are dead, go to"
    )


def run(options: Namespace) -> int:
    orphans = []
    for spool in _chosen(options):
        if not spool.is_writer_alive():
            orphans.append(spool)
        elif spool.size():
            print_line(f"{spool.path}: left to its writer, which is running")
    if not orphans:
        print_line("nothing to upload")

    failures = 0
    with progress("uploading", sum(spool.size() for spool in orphans)) as advance:
        for spool in orphans:
            try:
                print_line(_upload(spool, options.to, options.storage_options or {}, advance))
            except (SpoolError, OSError, InvalidValueError) as error:
                failures += 1
                reason = getattr(error, "strerror", None) or error
                print_message(f"error: {spool.path} stays: {reason}")
    if failures:
        print_message(f"{counted(failures, 'spool')} of {len(orphans)} could not be uploaded")
    return 1 if failures else 0


def _chosen(options: Namespace) -> list[FoundSpool]:
    if options.to and not (options.spools and urls.is_url(options.to)):
        raise InvalidValueError("--to takes a URL, and needs the folders of the spools to send")
    if not options.spools:
        root = spool_root(options.spool_dir)
        if options.spool_dir:
            os.stat(root)  # a misspelt folder must not look like a finished job
        remove_litter(root)
        return spools_in(root)
    paths = [Path(name).expanduser().resolve(strict=True) for name in options.spools]
    for path in paths:
        if not is_spool(path):
            raise InvalidValueError(f"{path} is not a spool; --spool-dir takes a folder of spools")
    return [FoundSpool(path) for path in paths]


def _upload(
    spool: FoundSpool, url: str | None, given: urls.StorageOptions, advance: Callable[[int], object]
) -> str:
    """Gives the line that says what was done."""
    if url is None:
        url, given = _destination(spool, given)
    storage = RemoteStorage(urls.as_url(url), given)
    try:
        storage.list_names()  # some back ends would make a bucket that is gone
    except PermissionError:
        pass  # the keys may be good for writing
    except FileNotFoundError as error:
        raise SpoolError(f"{storage.name}: {error.strerror}") from None
    names = spool.upload(storage, advance)
    if names is None:
        return f"{spool.path}: left to another process, which is uploading it"
    return f"{storage.name}: uploaded {counted(len(names), 'file')}"


def _destination(spool: FoundSpool, given: urls.StorageOptions) -> tuple[str, urls.StorageOptions]:
    if spool.damage:
        raise SpoolError(f"{spool.damage}; {_NAME_IT}")
    if spool.is_writer_alive() is None:
        raise SpoolError(f"its writer may still be running; if it is not, {_NAME_IT}")
    # Otherwise another user could choose where this one's keys and rights are used.
    if hasattr(os, "getuid") and spool.path.stat().st_uid != os.getuid():
        raise SpoolError(f"it belongs to another user; to send it with your keys, {_NAME_IT}")
    place = spool.place
    if place is None:
        return _url_from_label(spool, given), given
    options = {**place.options, **given}
    server = Place.of(place.url, options).server
    if server != place.server:
        raise SpoolError(
            f"it is for {place.url} on {place.server or 'the default server'}, not on "
            f"{server or 'the default server'}; give that in --storage-options, or {_NAME_IT}"
        )
    return place.url, options


def _url_from_label(spool: FoundSpool, options: urls.StorageOptions) -> str:
    store = _STORES.get(spool.label.partition("-")[0])
    matches = sorted(spool.matching_urls(RemoteStorage(store, options), store)) if store else []
    if len(matches) == 1:
        return matches[0]
    problem = f"it may be for {' or '.join(matches)}" if matches else "its place cannot be told"
    raise SpoolError(f"{problem}; {_NAME_IT}")
