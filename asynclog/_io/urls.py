"""Locations that are fsspec URLs: telling them from paths, opening them, and naming them safely."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import parse_qsl, unquote

from asynclog.errors import InvalidValueError

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any]

# Two letters or more, because one is a Windows drive. A single slash counts, or none at the end:
# `Path("s3://bucket/run")` collapses to `s3:/bucket/run`, which is never meant as a local folder.
_SCHEME = r"[A-Za-z][A-Za-z0-9+._-]+"
_URL_START = re.compile(rf"(?:{_SCHEME}::)*(?P<scheme>{_SCHEME}):(?P<slashes>/+|$)")

# A password may hold `/` and `@`: AWS keys do, and nobody escapes them.
USER_INFO = re.compile(rf"({_SCHEME}:/+)((?:[^\s/:]*:\S*|[^\s/]+))@")
QUERY = re.compile(rf"({_SCHEME}:/[^\s?]*)\?([^\s'\"]*=[^\s'\"]*)")
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|sig|connection", re.IGNORECASE)
_SHORTEST_SECRET = 4  # hiding a shorter one wherever it occurs would shred the message
# An error may quote one part of a header or a connection string, or escape a line break.
_SECRET_PART = re.compile(r"[^\s;=&]{12,}")
# botocore quotes these when one is malformed.
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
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


def local_path(location: Location) -> str:
    """For what only opens local files: the path with `~` expanded, or an error for a URL."""
    path = os.fsdecode(location)
    url = path.replace(os.sep, "/")
    if is_url(url):
        raise InvalidValueError(
            f"expected a local path, got the URL {redact(as_url(url))}: use a local copy, "
            "or open it and pass the stream where one is accepted"
        )
    return os.path.expanduser(path)


def join(location: str, name: str) -> str:
    """`name` below a path or a URL, where a query or the next link of a chain may follow."""
    rest = re.search(r"(?<=/)[^?]*?(\?|::)", location) if is_url(location) else None
    end = rest.start(1) if rest else len(location)
    return f"{location[:end].rstrip('/')}/{name}{location[end:]}"


def redact(text: str, url: Location = "", storage_options: StorageOptions | None = None) -> str:
    """`text` without the user, password and query of any URL in it.

    Other people's errors quote credentials outside a URL too. Give `url` and `storage_options`,
    and theirs are hidden wherever they occur.
    """
    text = USER_INFO.sub(rf"\1{_HIDDEN}@", text)
    text = QUERY.sub(rf"\1?{_HIDDEN}", text)
    secrets = {*_secrets_in_url(as_url(url)), *_secrets_in_options(storage_options or {})}
    secrets.update(os.environ.get(name, "") for name in _SECRET_VARIABLES)
    secrets.update(_SECRET_PART.findall(" ".join(secrets)))
    secrets.update([secret.strip() for secret in secrets])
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
    for _, user_info in USER_INFO.findall(url):
        for secret in (user_info, *user_info.split(":", 1)):
            yield from (secret, unquote(secret))
    for _, query in QUERY.findall(url):
        yield from (query, unquote(query))
        yield from _secrets_in_options(dict(parse_qsl(query)))


def _secrets_in_options(value: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in_options(item, bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in_options(item, is_secret)
    elif isinstance(value, bytes):
        yield from _secrets_in_options(value.decode(errors="replace"), is_secret)
    elif isinstance(value, str):
        yield from [value] if is_secret else _secrets_in_url(value)
