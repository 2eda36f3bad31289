"""Many measurements a second in, one step per interval out.

`_lock` guards the series of the current interval. When an interval ends they are swapped for fresh
ones, and belong to the aggregator's task from then on. Nothing here waits for storage, except the
flush at exit, and nothing that goes wrong reaches a caller as an exception.
"""

from __future__ import annotations

import asyncio
import numbers
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat

from asynclog._events.async_writer import AsyncEventWriter
from asynclog._events.meta import EventMeta
from asynclog._metrics.series import Counter, Gauge, Observations, Series
from asynclog._summaries.draft import check_tag, invalid, show
from asynclog._util.forks import reset_after_fork
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import InvalidValueError

if TYPE_CHECKING:
    from typing_extensions import Self

# Up to seven charts each. More is a sign of tags made from user ids or raw URLs.
MAX_TAGS = 1000
_LARGEST = 3.4028234e38  # of float32, which is what a chart holds


class _Refused(Exception):
    """A reason that holds for many tags, so that it is given only once."""


class Aggregator:
    """Summarises what a server measures, and writes one step every `interval` seconds.

    Use it in `async with`, inside the writer's lifetime; leaving the block writes a last step. The
    methods are safe from any thread, never wait for storage and never raise: what they cannot take
    is dropped with a warning, as are the tags after the first 1,000.

    The step is the time in milliseconds since 1970, so it keeps rising across restarts.
    """

    _last_step = 0  # of any aggregator, since one may follow another within a millisecond

    def __init__(self, writer: AsyncEventWriter, *, interval: float = 10.0) -> None:
        if not isinstance(writer, AsyncEventWriter):
            raise InvalidValueError(f"expected an AsyncEventWriter, got a {type(writer).__name__}")
        given: object = interval
        if isinstance(given, bool) or not isinstance(given, numbers.Real) or not interval > 0:
            raise InvalidValueError(f"interval is {interval!r}; use a number of seconds above 0")
        self._writer = writer
        self._interval = float(interval)
        self._warnings = PendingWarnings()
        self._reset()
        reset_after_fork(self, Aggregator._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a finaliser or a signal handler may measure too
        self._task: asyncio.Task[None] | None = None
        self._series: dict[str, Series] = {}
        self._owners: dict[str, str] = {}  # for each tag in the log, the call that it comes from
        self._began_at = 0.0
        self._unwritten: deque[Callable[[], None]] = deque()

    def observe(self, tag: str, value: SupportsFloat) -> None:
        """Add a value to a distribution.

        Writes `<tag>/count`, `/mean`, `/p50`, `/p95`, `/p99` and `/max`, and a histogram `<tag>`.
        """
        self._add(Observations, tag, value)

    def count(self, tag: str, n: SupportsFloat = 1) -> None:
        """Add to a counter. Writes `<tag>/count` in the interval, and `<tag>/rate` per second."""
        self._add(Counter, tag, n)

    def gauge(self, tag: str, value: SupportsFloat) -> None:
        """Set a level. Every interval writes the last value as `<tag>`."""
        self._add(Gauge, tag, value)

    def timer(self, tag: str) -> AbstractContextManager[None]:
        """Observe the seconds that a `with` block takes, awaits included, even if it raises."""
        return _Timer(self, tag)

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise RuntimeError("this Aggregator is already running")
        self._began_at = time.perf_counter()
        self._task = asyncio.create_task(self._run(), name="asynclog-aggregator")
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Write the last step and flush it. If this is cancelled, the step is still queued."""
        with self._lock:
            if self._task is not None:
                self._task.cancel()
            self._end_interval()
            self._task, self._series, self._owners = None, {}, {}
        try:
            await self._write_unwritten()
        finally:
            while self._unwritten:
                self._unwritten.popleft()()
        try:
            await asyncio.wait_for(self._writer.flush(), self._writer._handle.config.close_timeout)
        except Exception as error:
            self._warn("flush", f"the last step is queued but not stored: {error!r}")

    # Measuring.

    def _add(self, kind: type[Series], tag: Any, value: Any) -> None:
        try:
            if not isinstance(tag, str):
                raise InvalidValueError(f"a tag is a string, not {show(tag)}")
            number = value if type(value) is float else _as_float(tag, value)
            if not abs(number) <= _LARGEST:
                raise invalid(tag, f"{number} is not a finite number in the range of float32")
            with self._lock:
                series = self._series.get(tag)
                if series is None or type(series) is not kind:
                    series = self._begin_series(kind, tag)
                series.add(number)
        except _Refused as reason:
            self._warn(str(reason), f"tag {show(tag)}: {reason}")
        except Exception as error:
            self._warn(("input", show(tag)), f"{kind.METHOD} dropped a value: {error}")

    def _begin_series(self, kind: type[Series], tag: str) -> Series:
        if self._task is None:
            raise _Refused(
                "the Aggregator is not running in this process, so values are dropped; "
                "use it inside its `async with` block"
            )
        if len(self._series) >= MAX_TAGS and tag not in self._series:
            raise _Refused(
                f"the Aggregator has reached its limit of {MAX_TAGS:,} tags and drops new ones; "
                "keep ids and raw URLs out of tags"
            )
        tag = check_tag(tag)
        names = [tag + suffix for suffix in kind.SUFFIXES]
        for name in (tag, *names):
            if name in self._owners:
                raise invalid(tag, f"{show(name)} is taken by {self._owners[name]}")
        self._owners.update(dict.fromkeys((tag, *names), f"{kind.METHOD}({show(tag)})"))
        return self._series.setdefault(tag, kind())

    # Writing.

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(self._began_at + self._interval - time.perf_counter())
            self._end_interval()
            await self._write_unwritten()

    def _end_interval(self) -> None:
        with self._lock:
            ended = self._series
            self._series = {tag: series.successor() for tag, series in list(ended.items())}
            began_at, self._began_at = self._began_at, time.perf_counter()
        seconds, now = self._began_at - began_at, time.time()
        step = Aggregator._last_step = max(int(now * 1000), Aggregator._last_step + 1)
        self._unwritten.extend(
            partial(self._write, tag, series, EventMeta(step, now), seconds)
            for tag, series in ended.items()
        )

    async def _write_unwritten(self) -> None:
        while self._unwritten:
            self._unwritten.popleft()()
            await asyncio.sleep(0)  # requests get a turn after each tag

    def _write(self, tag: str, series: Series, step: EventMeta, seconds: float) -> None:
        writer = self._writer.nowait
        try:
            scalars, histogram = series.summarise(seconds)
            writer.write_scalars(step, {tag + suffix: value for suffix, value in scalars.items()})
            if histogram is not None:
                writer.write_histogram(tag, step, histogram)
        except InvalidValueError as error:
            self._warn(("write", tag), f"the Aggregator cannot write {error}")
        except Exception as error:
            self._warn(type(error).__name__, f"the Aggregator could not write a step: {error}")

    def _warn(self, cause: Hashable, message: str) -> None:
        self._warnings.add(cause, message)
        self._warnings.emit_without_raising()  # an error would fail a request


class _Timer:
    __slots__ = ("_aggregator", "_began_at", "_tag")

    def __init__(self, aggregator: Aggregator, tag: str) -> None:
        self._aggregator = aggregator
        self._tag = tag

    def __enter__(self) -> None:
        self._began_at = time.perf_counter()

    def __exit__(self, *exc_info: object) -> None:
        self._aggregator.observe(self._tag, time.perf_counter() - self._began_at)


def _as_float(tag: str, value: Any) -> float:
    try:
        if not isinstance(value, (str, bytes)):  # `float` would parse them
            return float(value)
    except (OverflowError, RuntimeError, TypeError, ValueError):
        pass
    raise invalid(tag, f"expected one number, got {show(value)}")
