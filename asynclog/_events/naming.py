"""Names of event files. TensorBoard reads a run's files in the string order of their names."""

from __future__ import annotations

import bisect
import dataclasses
import os
import re
import socket
import time
from collections.abc import Iterable

from asynclog.errors import InvalidValueError

_MILLION = 10**6
_OUR_NAME = re.compile(
    r".*\.tfevents\.(?P<seconds>[0-9]{10})\.(?P<host>.+?)\.(?P<fraction>[0-9]{6})\.[0-9]+.*"
)


@dataclasses.dataclass(frozen=True)
class Naming:
    prefix: str = "events"
    suffix: str = ""
    microseconds: bool = False

    def __post_init__(self) -> None:
        suffix = self.suffix
        if not isinstance(suffix, str) or any(mark in suffix for mark in ("/", os.sep, "\0")):
            raise InvalidValueError(f"the suffix {suffix!r} cannot be part of a file name")

    def next_name(self, existing: Iterable[str], wanted: str | None = None) -> str:
        """`wanted`, or a name for now; or else the first that sorts after its kin in `existing`."""
        stem = f"{self.prefix}.out.tfevents."
        host = _host()

        def name_at(stamp: int) -> str:
            seconds, fraction = divmod(stamp, _MILLION)
            if self.microseconds:
                return f"{stem}{stamp:016d}.{host}{self.suffix}"
            return f"{stem}{seconds:010d}.{host}.{fraction:06d}.{os.getpid()}{self.suffix}"

        name = wanted or name_at(time.time_ns() // 1000)
        dated = re.compile(re.escape(stem) + "([0-9]{1,10}).*", re.DOTALL)
        latest = max(filter(None, map(dated.match, existing)), key=lambda m: m[0], default=None)
        if latest is None or name > latest[0]:
            return name
        start = int(latest[1].ljust(10, "0")) * _MILLION
        within_second = range(start, start + _MILLION)
        return name_at(start + bisect.bisect_right(within_second, latest[0], key=name_at))


def child_name() -> str:
    """The sub-run of this process. Two live files in one run would erase each other's points."""
    return f"{_host()}-{os.getpid()}"


def is_from_other_host(name: str, since: float) -> bool:
    """Whether a writer on another machine has made the file of this name since then."""
    found = _OUR_NAME.fullmatch(name)
    if found is None or found["host"] == _host():
        return False
    return since <= float(f"{found['seconds']}.{found['fraction']}") <= time.time()


def _host() -> str:
    return re.sub(r"[^\w.-]", "_", socket.gethostname())
