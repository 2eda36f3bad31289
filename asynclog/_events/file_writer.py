"""One run of a `SummaryWriter`, and the leniency that scripts written for PyTorch rely on.

Where `EventWriter` raises for bad input, this warns, and writes what can still be written.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from asynclog._core.family import WriterFamily
from asynclog._events.drafts import MakeDraft, of_array
from asynclog._events.encoder import EventEncoder
from asynclog._events.log import EventLog
from asynclog._events.naming import Naming
from asynclog._io.storage import event_files, open_storage
from asynclog._io.urls import is_url
from asynclog._reading import read_values
from asynclog._reading.scalars import read_runs
from asynclog._reading.selection import Selection
from asynclog._summaries import scalar
from asynclog._summaries.draft import Draft, explain, show
from asynclog._summaries.inputs.messages import as_message
from asynclog._util.forks import reset_after_fork
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.config import EventWriterConfig
from asynclog.errors import AsynclogError, AsynclogWarning, InvalidValueError, WriterClosedError
from asynclog.meta import MIN_STEP, Step, as_seconds, as_step, resolve
from asynclog.proto import Event, Summary
from asynclog.sync_writer import EventWriter

# Makes one call on the writer, under the tag and at the step that it is given.
Write = Callable[[EventWriter, str, Step], None]

_NUMBERS = re.compile(r"0x[0-9a-fA-F]+|[-+.\d]+")


class _Reopening:
    """Threads that find a writer closed must agree on its successor: a run has one live file."""

    lock = threading.RLock()


reset_after_fork(_Reopening, lambda owner: setattr(owner, "lock", threading.RLock()))


class FileWriter:
    """Owns one run's event writer, which it replaces after a `close`, and the run's warnings.

    Frameworks also use it, as `writer.file_writer`, to hand over ready-made messages.
    """

    def __init__(
        self,
        log_dir: str,
        naming: Naming,
        config: EventWriterConfig,
        family: WriterFamily | None = None,
        is_in_child: bool = False,
    ) -> None:
        self._log_dir = log_dir
        self._naming = naming
        self._config = dataclasses.replace(config, purge_step=None)  # only the first file purges
        self._notices = PendingWarnings()
        self.enabled = config.enabled
        self.lines: dict[tuple[str, str], FileWriter] = {}  # of `add_scalars`, by tag and key
        self.events = EventWriter._on(
            EventLog.in_directory(log_dir, naming, config, family, is_in_child=is_in_child)
        )

    def create_file(self) -> None:
        """Make the run's file now: scripts expect the directory, and TensorBoard lists the run."""
        log = self.events._handle
        if self.enabled and not (is_url(self._log_dir) or log.is_in_child):
            os.makedirs(self._log_dir, exist_ok=True)
            log.start_blocking(make_file=True)

    def get_logdir(self) -> str:
        return self._log_dir

    def another_run(self, log_dir: str, *, is_shared: bool) -> FileWriter:
        """With the same settings and threads. `is_shared` says that a parent may write it too."""
        log = self.events._handle
        is_in_child = is_shared and log.is_in_child
        return FileWriter(log_dir, self._naming, self._config, log.family, is_in_child)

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
        last = {}
        for tag in tags:
            with contextlib.suppress(InvalidValueError):  # the tag holds another kind
                (state,) = self.events._handle.encoder.tags.claim((tag,), scalar.KIND)
                last[tag] = state.last_step
        # The curve may be in an earlier file: from before a `close`, or from another writer.
        if unseen := [tag for tag, step in last.items() if step == MIN_STEP]:
            with contextlib.suppress(Exception):  # no log yet, or keys that may only write
                storage = open_storage(self._log_dir, None)
                files = [file for file in event_files(storage) if file.run == "."]
                wanted = Selection(unseen, "scalar")
                for _, curves in read_runs(storage, files, wanted, "skip", as_written=True):
                    last |= {tag: int(curves[tag].steps[-1]) for tag in unseen if tag in curves}
        return {tag: step + 1 for tag, step in last.items() if step != MIN_STEP}

    def add_event(self, event: Any, step: Any = None, walltime: Any = None) -> None:
        """Write any library's `Event`, with this wall time and, if one is given, this step."""

        def write(events: EventWriter, _: str, when: Step) -> None:
            stamped = as_message(Event, event)
            number, stamped.wall_time = resolve(when)
            if step is not None:
                stamped.step = number
            events.write_event(stamped)

        self.write("event", None, step, walltime, write)

    def add_summary(self, summary: Any, global_step: Any = None, walltime: Any = None) -> None:
        """Write any library's `Summary` as one event."""

        def write(events: EventWriter, _: str, when: Step) -> None:
            step, wall_time = resolve(when)
            values = as_message(Summary, summary)
            events.write_event(Event(wall_time=wall_time, step=step, summary=values))

        self.write("summary", None, global_step, walltime, write)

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
                log = EventLog.in_directory(
                    self._log_dir,
                    self._naming,
                    self._config,
                    closed.family,
                    is_in_child=closed.is_in_child,
                )
                log.encoder.tags.inherit_kinds(closed.encoder.tags)
                self.events = EventWriter._on(log)

    def write_draft(
        self, kind: str, tag: Any, step: Any, walltime: Any, make_draft: Callable[[str], Draft]
    ) -> None:
        def write(events: EventWriter, tag: str, when: Step) -> None:
            events._write(EventEncoder.summary, when, lambda: make_draft(tag), tag)

        self.write(kind, tag, step, walltime, write)

    def write_array(
        self, kind: str, tag: Any, step: Any, walltime: Any, make_draft: MakeDraft, *inputs: Any
    ) -> None:
        """For a kind whose first input may be on a device."""
        self.write_draft(kind, tag, step, walltime, lambda tag: of_array(make_draft, tag, *inputs))

    def write(self, kind: str, tag: Any, step: Any, walltime: Any, write: Write) -> None:
        """`tag` is None for the kinds that have none."""
        if not self.enabled:
            return
        with self.lenient(tag, f"this {kind} was not written"):
            self._write_or_retag(kind, tag, self._as_step(step, walltime), write)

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

    def _write_or_retag(self, kind: str, tag: Any, when: Step, write: Write) -> None:
        try:
            self._write_reopening(tag, when, write)
        except InvalidValueError as error:
            if not isinstance(tag, str):
                raise
            # The tag may be all that is wrong: it holds another kind, or it is empty.
            spare = f"{tag}/{kind}" if tag else kind
            try:
                self._write_reopening(spare, when, write)
            except InvalidValueError:
                raise error from None
            self.warn(tag, f"{error}; this {kind} was written under {show(spare)}")

    def _write_reopening(self, tag: Any, when: Step, write: Write) -> None:
        while True:
            self.reopen()
            try:
                return write(self.events, tag, when)
            except WriterClosedError:
                pass  # by another thread, just now

    def _as_step(self, step: Any, walltime: Any) -> Step:
        number = 0 if step is None else self._whole_step(step)
        return number if walltime is None else (number, self._wall_time(walltime))

    def _whole_step(self, step: Any) -> int:
        try:
            number = int(step.item() if hasattr(step, "item") else step)
        except Exception:
            raise InvalidValueError(f"global_step is a whole number, not {show(step)}") from None
        as_step(number, "global_step")
        if not isinstance(step, str) and number != step:
            self.warn(None, f"global_step {show(step)} is not whole, and was cut to {number}")
        return number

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
