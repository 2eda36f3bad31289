"""Keeps the keys in a URL or in storage options out of spools and pickles.

People publish checkpoints, and a checkpoint may hold a writer. So only `multiprocessing`, whose
pickles go down a pipe to a child, gets the keys.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, TypeVar, cast

from asynclog._io.urls import QUERY, USER_INFO, StorageOptions, as_url, is_url

Value = TypeVar("Value")

# What says where a store is and how to talk to it. Any other option may be a key.
_PUBLIC_OPTIONS = {
    *("endpoint_url", "client_kwargs", "region_name", "profile", "requester_pays", "anon"),
    *("s3_additional_kwargs", "ACL", "ServerSideEncryption", "SSEKMSKeyId", "StorageClass"),
    *("account_name", "account_host", "project", "host", "port", "username", "timeout", "tls"),
}
# Here the name before `@` is a container or a login, and so a part of the place.
_NAMED_USER = re.compile("(abfss?|az|wasbs?|s?ftp|ssh|smb|(web)?hdfs):")


def url_without_keys(url: str) -> str:
    def without_password(found: re.Match[str]) -> str:
        scheme, user_info = found.groups()
        if _NAMED_USER.match(scheme):
            return f"{scheme}{user_info.partition(':')[0]}@"
        return scheme

    if url.startswith(("file:", "local:")):  # `@` and `?` are part of a file's name
        return url
    return QUERY.sub(r"\1", USER_INFO.sub(without_password, url))


def options_without_keys(options: StorageOptions) -> dict[str, Any]:
    public: dict[str, Any] = {}
    for name, value in options.items():
        if name not in _PUBLIC_OPTIONS:
            continue
        if isinstance(value, Mapping):
            public[name] = options_without_keys(value)
        elif isinstance(value, str):
            public[name] = url_without_keys(value)
        elif isinstance(value, int | float):
            public[name] = value
    return public


def guarded(value: Value) -> Value:
    """An equal URL or mapping of options, which leaves its keys out when it is pickled."""
    result: _Url | _Options
    if isinstance(value, Mapping):
        result = _Options(value)
    elif isinstance(value, str | PurePath) and _has_keys(as_url(value)):
        result = _Url(as_url(value))
    else:
        return value
    # Imported here, since it is slow to import and most programs have no keys.
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(_Url, lambda url: (guarded, (str(url),)))
    ForkingPickler.register(_Options, lambda options: (guarded, (dict(options),)))
    return cast(Value, result)


def _has_keys(location: str) -> bool:
    return is_url(location) and url_without_keys(location) != location


class _Url(str):
    def __reduce__(self) -> tuple[Any, ...]:
        return str, (url_without_keys(str(self)),)

    def __copy__(self) -> _Url:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> _Url:
        return self


class _Options(dict[str, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (options_without_keys(self),)

    def __copy__(self) -> _Options:
        return _Options(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Options:
        return _Options(copy.deepcopy(dict(self), memo))
