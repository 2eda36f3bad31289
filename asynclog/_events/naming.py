"""Names of event files. TensorBoard reads a run's files in the string order of their names."""

from __future__ import annotations

import bisect
import dataclasses
import hashlib
import os
import re
import socket
import sys
import time
from collections.abc import Iterable

from asynclog._io import urls
from asynclog.errors import InvalidValueError

_MILLION = 10**6
_RUNS_VARIABLE = "ASYNCLOG_RUNS"
_MAX_CLAIMS = 64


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


def child_run(location: str) -> str:
    """The sub-run of a child process. Two live files in one run would erase each other's points."""
    return urls.join(location, f"{_host()}-{os.getpid()}")


def other_writer(names: Iterable[str], since: float) -> int | None:
    """The id of another process of this machine that has made one of these files since then."""
    pattern = re.compile(rf".*\.tfevents\.(\d{{10}})\.{re.escape(_host())}\.(\d{{6}})\.(\d+).*")
    for found in filter(None, map(pattern.fullmatch, names)):
        made_at, process = float(f"{found[1]}.{found[2]}"), int(found[3])
        if since <= made_at <= time.time() and process != os.getpid():
            return process
    return None


def claim_run(location: str) -> bool:
    """Note that this process logs to `location`. Returns False if that is its parent's run.

    Under `spawn` and `forkserver`, a child imports the main module again, and so makes the
    parent's module-level writers again. The environment is all that it has from the parent by then.
    """
    key = hashlib.sha256(os.fsencode(location)).hexdigest()[:12]
    claimed = os.environ.get(_RUNS_VARIABLE, "").split()
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and getattr(multiprocessing.current_process(), "_inheriting", False):
        return key not in claimed
    if key not in claimed:  # module-level writers are the first, and the latest may be one too
        del claimed[_MAX_CLAIMS // 2 : -_MAX_CLAIMS // 2]
        os.environ[_RUNS_VARIABLE] = " ".join([*claimed, key])
    return True


def _host() -> str:
    return re.sub(r"[^\w.-]", "_", socket.gethostname())
