"""One run of a `SummaryWriter`, and the leniency that scripts written for PyTorch rely on.

Where `EventWriter` raises for bad input, this warns, and writes what can still be written.
"""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from asynclog._core.appender import DONE, REFUSED
from asynclog._core.records import Record
from asynclog._core.waiting import WAIT_BOUND
from asynclog._events.add_arguments import number
from asynclog._events.encoder import EventEncoder
from asynclog._events.log import EventLog
from asynclog._io.keys import guarded
from asynclog._io.storage import event_files, open_storage
from asynclog._io.urls import is_url
from asynclog._reading import read_run, read_values
from asynclog._reading.selection import Selection
from asynclog._summaries import scalar
from asynclog._summaries.draft import Draft, check_tag, explain, show
from asynclog._summaries.inputs.messages import as_message
from asynclog._util.forks import reset_after_fork
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import AsynclogError, AsynclogWarning, InvalidValueError, WriterClosedError
from asynclog.meta import Step, as_seconds, as_step, is_unfinished, resolve
from asynclog.proto import Event, Summary
from asynclog.sync_writer import EventWriter

# What a kind is called in messages, and in the tag that it gets when its own is taken.
_NOUNS = {"pr_curves": "pr_curve", "asynclog_tensor": "tensor", "custom_scalars": "layout"}
# The scalar that makes a run's file takes longer than the usual bound, even on a healthy disk.
_FIRST_WAIT_SECONDS = 0.25
_NUMBERS = re.compile(r"0x[0-9a-fA-F]+|[-+.\d]+")


class _Reopening:
    """Threads that find a writer closed must agree on its successor: a run has one live file."""

    lock = threading.RLock()


reset_after_fork(_Reopening, lambda owner: setattr(owner, "lock", threading.RLock()))


class FileWriter:
    """Writes one run, and goes on in a new file when it is written to after `close`.

    Frameworks also use it, as `writer.file_writer`, to hand over ready-made messages.
    """

    def __init__(self, log_dir: str, log: EventLog) -> None:
        self._log_dir = guarded(log_dir)
        self._notices = PendingWarnings()
        self.enabled = log.enabled
        self.lines: dict[tuple[str, str], FileWriter] = {}  # of `add_scalars`, by tag and key
        self.events = EventWriter._on(log)

    def make_directory(self) -> None:
        """Scripts expect it at once. The first event makes the file."""
        log = self.events._handle
        if self.enabled and not (is_url(self._log_dir) or log.is_in_child):
            os.makedirs(self._log_dir, exist_ok=True)
            log.start_blocking(make_file=False)

    def get_logdir(self) -> str:
        return self._log_dir

    def another_run(self, log_dir: str, *, is_shared: bool) -> FileWriter:
        """With the same settings and threads. `is_shared` says that a parent may write it too."""
        return FileWriter(log_dir, self.events._handle.sub_run(log_dir, is_shared=is_shared))

    def as_plain_data(self) -> dict[str, Any]:
        """What a pickle holds of this run, beside its `EventWriter`."""
        lines = {line: run._log_dir for line, run in self.lines.items()}
        said = list(self._notices.causes)
        return {"log_dir": self._log_dir, "events": self.events, "said": said, "lines": lines}

    @staticmethod
    def from_plain_data(pickled: list[dict[str, Any]]) -> dict[str, FileWriter]:
        """A writer's runs, by their directory."""
        runs = {}
        for data in pickled:
            run = FileWriter(data["log_dir"], data["events"]._handle)
            run._notices.causes.update(data["said"])
            runs[run._log_dir] = run
        for data in pickled:
            lines = data["lines"].items()
            runs[data["log_dir"]].lines = {line: runs[at] for line, at in lines if at in runs}
        return runs

    def read_scalars(self, tag: str) -> list[tuple[float, int, float]]:
        """The wall time, step and value of each point that has been written under `tag`."""
        self.events.flush(durable=is_url(self._log_dir))  # only a durable flush uploads
        try:
            return [
                (value.wall_time, value.step, value.value)
                for value in read_values(self._log_dir, kinds=["scalar"])
                if (value.run, value.tag) == (".", tag)
            ]
        except FileNotFoundError:  # every value was refused, so there is no file
            return []

    def steps_after(self, tags: list[str]) -> dict[str, int]:
        """For each of these tags that has a curve, the step that follows its last point."""
        last = {tag: self.events._handle.encoder.tags.last_step(tag) for tag in tags}
        unseen = [tag for tag, step in last.items() if step is None]
        if unseen:  # the curve may be an earlier writer's
            with contextlib.suppress(Exception):  # no log yet, or keys that may only write
                storage = open_storage(self._log_dir, None)
                files = [file for file in event_files(storage) if file.run == "."]
                wanted = Selection(unseen, "scalar")
                curves = read_run(storage, files, wanted, "skip").curves
                last |= {tag: int(curves[tag].steps[-1]) for tag in unseen if tag in curves}
        return {tag: step + 1 for tag, step in last.items() if step is not None}

    def add_event(self, event: Any, step: Any = None, walltime: Any = None) -> None:
        """Write any library's `Event`, with this wall time and, if one is given, this step."""
        if not self.enabled:
            return
        with self.lenient(None, "this event was not written"):
            stamped = as_message(Event, event)
            whole_step, stamped.wall_time = resolve(self._as_step(step, walltime))
            if step is not None:
                stamped.step = as_step(whole_step)
            self._put(EventEncoder.event, stamped, waits=True)

    def add_summary(self, summary: Any, global_step: Any = None, walltime: Any = None) -> None:
        """Write any library's `Summary` as one event."""
        if self.enabled:
            with self.lenient(None, "this summary was not written"):
                self.add_event(Event(summary=as_message(Summary, summary)), global_step, walltime)

    def flush(self) -> None:
        self.events.flush()

    def close(self) -> None:
        self.events.close()

    @staticmethod
    def close_together(runs: Iterable[FileWriter]) -> None:
        """Close these runs under one time limit, however many they are."""
        EventLog.close_blocking(*(run.events._handle for run in runs))

    def reopen(self) -> None:
        """If the run is closed, go on in a new file."""
        events, closed = self.events, self.events._handle
        if not closed.is_closed:
            return
        events.close()  # another thread may still be closing it, and its file has to come first
        with _Reopening.lock:
            if self.events is events:
                self.events = EventWriter._on(closed.reopened())

    def write_scalar(self, tag: Any, step: Any, value: Any) -> None:
        """Raises for bad input, as `EventWriter` does, but waits only briefly for storage."""
        log = self.events._handle
        outcome = log.appender.scalar(log.encoder.tags.scalars, tag, step, value, log.waits)
        if outcome != REFUSED:
            if outcome != DONE or log.warnings.pending:
                log.finish_briefly(outcome)
        elif self.enabled:
            self._put(EventEncoder.scalar, tag, step, value, waits=True)

    def write(
        self,
        kind: str,
        tag: Any,
        step: Any,
        walltime: Any,
        make_draft: Callable[..., Draft] | None,
        *inputs: Any,
    ) -> None:
        """Write `make_draft(tag, *inputs)`; without `make_draft`, the one input as a scalar."""
        if not self.enabled:
            return
        noun = _NOUNS.get(kind, kind.removesuffix("s"))
        with self.lenient(tag, f"this {noun} was not written"):
            when = self._as_step(step, walltime)
            conflict = self._conflict(tag, kind)
            name = f"{tag}/{noun}".removeprefix("/") if conflict else tag
            if make_draft is None:
                self.write_scalar(name, when, number(*inputs))
            else:
                draft = make_draft(name, *inputs)
                self._put(EventEncoder.submit, when, lambda: draft, waits=kind == scalar.KIND)
            if conflict:
                self.warn(tag, f"{conflict}; this {noun} was written under {show(name)}")

    @contextlib.contextmanager
    def lenient(self, tag: Any, consequence: str) -> Iterator[None]:
        """Turn whatever the caller's values raise in this block into a warning."""
        try:
            yield
        except InvalidValueError as error:
            self.warn(tag, f"{error}; {consequence}")
        except (AsynclogError, AsynclogWarning):  # a warning raises if the caller asked for that
            raise
        except Exception as error:
            subject = "" if tag is None else f"tag {show(tag)}: "
            self.warn(tag, f"{subject}{explain(error)}; {consequence}")

    def warn(self, tag: Any, message: str) -> None:
        """Once for each tag and cause, whatever the numbers and addresses in the message."""
        self._notices.add(_NUMBERS.sub("", message) + (tag if type(tag) is str else ""), message)
        self._notices.emit()

    def _conflict(self, tag: Any, kind: str) -> InvalidValueError | None:
        """Why a string cannot be this kind's tag: it is empty, or it holds another kind."""
        try:
            if isinstance(tag, str):
                self.events._handle.encoder.tags.check(check_tag(tag), kind)
        except InvalidValueError as error:
            return error
        return None

    def _put(self, encode: Callable[..., Record], *arguments: Any, waits: bool) -> None:
        """Queue `encode(encoder, *arguments)`, and wait briefly for storage if it `waits`."""
        while True:
            self.reopen()
            log = self.events._handle
            makes_file = waits and log.path is None and not log.family.is_slow
            seconds = _FIRST_WAIT_SECONDS if makes_file else WAIT_BOUND
            with contextlib.suppress(WriterClosedError):  # by another thread, just now
                log.put_briefly(encode(log.encoder, *arguments), seconds if waits else 0.0)
                if makes_file and log.stats().pending:
                    log.family.is_slow = True
                return

    def _as_step(self, step: Any, walltime: Any) -> Step:
        whole = step if is_unfinished(step) else self._whole_step(0 if step is None else step)
        return whole if walltime is None else (whole, self._wall_time(walltime))

    def _whole_step(self, step: Any) -> int:
        try:
            whole = int(step.item() if hasattr(step, "item") else step)
        except Exception:
            raise InvalidValueError(f"global_step is a whole number, not {show(step)}") from None
        as_step(whole, "global_step")
        if not isinstance(step, str) and whole != step:
            self.warn(None, f"global_step {show(step)} is not whole, and was cut to {whole}")
        return whole

    def _wall_time(self, walltime: Any) -> float | None:
        try:
            if getattr(walltime, "shape", None) == ():
                walltime = walltime.item()
            return as_seconds(walltime)
        except Exception as error:
            problem = f"walltime: {explain(error)}"
        for per_second in (1e3, 1e6):
            try:
                seconds = as_seconds(walltime / per_second)
            except Exception:
                continue
            self.warn(None, f"{problem}; it was converted")
            return seconds
        self.warn(None, f"{problem}; the present time was written instead")
        return None
