"""Locations that are fsspec URLs: telling them from paths, opening them, and naming them safely."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from asynclog.errors import InvalidValueError

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any]

# Two letters or more, because one is a Windows drive. A single slash counts, or none at the end:
# `Path("s3://bucket/run")` collapses to `s3:/bucket/run`, which is never meant as a local folder.
_SCHEME = r"[A-Za-z][A-Za-z0-9+._-]+"
_URL_START = re.compile(rf"(?:{_SCHEME}::)*(?P<scheme>{_SCHEME}):(?P<slashes>/+|$)")

# A password may hold `/` and `@`: AWS keys do, and nobody escapes them.
_USER_INFO = re.compile(rf"({_SCHEME}:/+)((?:[^\s/:]*:\S*|[^\s/]+))@")
_QUERY = re.compile(rf"({_SCHEME}:/[^\s?]*)\?([^\s'\"]*=[^\s'\"]*)")
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|sig|connection", re.IGNORECASE)
_SHORTEST_SECRET = 4  # hiding a shorter one wherever it occurs would shred the message
_HIDDEN = "***"


def is_url(location: Location) -> bool:
    return _URL_START.match(_text(location)) is not None


def as_url(location: Location) -> str:
    """The URL that the user meant, with the slashes that `Path` took out."""
    url = _text(location)
    start = _URL_START.match(url)
    if start is None or len(start["slashes"]) > 1:
        return url
    slashes = "///" if start["scheme"] in ("file", "local") else "//"
    return url[: start.start("slashes")] + slashes + url[start.end() :]


def redact(text: str, url: Location = "", storage_options: StorageOptions | None = None) -> str:
    """`text` without the user, password and query of any URL in it.

    Other people's errors quote credentials outside a URL too. Give `url` and `storage_options`,
    and theirs are hidden wherever they occur.
    """
    text = _USER_INFO.sub(rf"\1{_HIDDEN}@", text)
    text = _QUERY.sub(rf"\1?{_HIDDEN}", text)
    secrets = {*_secrets_in_url(as_url(url)), *_secrets_in_options(storage_options or {})}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _HIDDEN)
    return text


def open_filesystem(
    location: Location, storage_options: StorageOptions | None = None
) -> tuple[Any, str]:
    """The fsspec filesystem of a URL, and the URL's path inside it."""
    url = as_url(location)
    try:
        import fsspec
    except ImportError:
        raise InvalidValueError(
            f"{redact(url)} is a URL, which needs fsspec: install asynclog with its `remote` extra"
        ) from None
    try:
        filesystem, path = fsspec.core.url_to_fs(url, **(storage_options or {}))
    except (ImportError, TypeError, ValueError) as error:
        # fsspec names the package that a protocol needs. Its error is not chained, because a
        # traceback would show the credentials.
        reason = redact(str(error), url, storage_options)
        raise InvalidValueError(f"cannot open {redact(url)}: {reason}") from None
    return filesystem, path


def _text(location: Location) -> str:
    return location.as_posix() if isinstance(location, PurePath) else os.fspath(location)


def _secrets_in_url(url: str) -> Iterator[str]:
    for _, user_info in _USER_INFO.findall(url):
        for secret in (user_info, user_info.partition(":")[2]):
            yield from (secret, unquote(secret))
    for _, query in _QUERY.findall(url):
        yield from (query, unquote(query))


def _secrets_in_options(options: StorageOptions) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in_options(value)
        elif isinstance(value, str):
            yield from [value] if _SECRET_OPTION.search(str(name)) else _secrets_in_url(value)
