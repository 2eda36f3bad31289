"""The kind and the last step of each tag, from which a caller decides what an event needs.

An event whose steps rise needs nothing. Any other is wrapped, so that it passes the run's
`History` on the worker. Threads share the table, and `in_order` keeps them from overtaking each
other.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from asynclog._core.appender import StepState
from asynclog._core.records import DeferredRecord, Parts, Record, StorageTask
from asynclog._events.history import Curve, History, Visit, WatchedEvent
from asynclog._summaries import hparams, layout, scalar
from asynclog._summaries.draft import Draft, Note, invalid, show
from asynclog._summaries.inputs.devices import DeviceValues
from asynclog.meta import MAX_STEP, MIN_STEP, as_step
from asynclog.proto import Event

Result = TypeVar("Result")

# Past this many, the writer forgets them all and starts again, so that memory stays bounded.
MAX_REMEMBERED = 250_000
# A few repeats of a step are an update. This many are measurements that are being lost.
_MANY_REPEATS = 32
_AWAITED_STEP_BYTES = 1024  # a device gives even one number a block of memory


class TagState(StepState):
    """`last_step` is the step above which an event needs nothing. No point lies above it."""

    __slots__ = ("curve", "is_new", "kind", "lowest_step", "repeated_step", "repeats", "tag")

    def __init__(self, tag: str, kind: str) -> None:
        self.tag = tag
        self.kind = kind
        self.is_new = True
        self.last_step = self.lowest_step = MAX_STEP
        self.curve: Curve | None = None
        self.repeated_step = MIN_STEP
        self.repeats = 0  # of `repeated_step`


class NewEvent(DeferredRecord):
    """A record that has yet to pass `TagTable.in_order`, which unwraps it for the queue."""

    is_purge_marker = False

    def __init__(self, states: Sequence[TagState], step: int, record: bytes | Draft) -> None:
        self.states = states
        self.step = step
        self.record = record


class AwaitedStep(DeferredRecord):
    """A draft that passes its table on the worker, once its step is known."""

    is_on_device = True

    def __init__(self, tags: TagTable, states: Sequence[TagState], step: Any, draft: Draft) -> None:
        self.draft = draft
        self.is_lost_if_refused = draft.is_lost_if_refused
        self._advance = partial(tags.advance, states)
        self._step = step if type(step) is int else DeviceValues([step])

    def __len__(self) -> int:
        return len(self.draft) + _AWAITED_STEP_BYTES

    def describe(self) -> str:
        return self.draft.describe()

    def snapshot(self) -> AwaitedStep:
        if isinstance(self._step, DeviceValues):
            self._step.start_copy()
        self.draft.snapshot()
        return self

    def is_ready(self) -> bool:
        return (isinstance(self._step, int) or self._step.is_ready()) and self.draft.is_ready()

    def encode(self) -> Parts | StorageTask | None:
        draft, step = self.draft, self._step
        try:
            draft.step = step if isinstance(step, int) else as_step(step.copies()[0])
        except Exception as error:
            problem = f"an event was dropped, as its step could not be computed: {show(error)}"
            draft.note(draft.label, "computed", problem)
            return None
        return cast(DeferredRecord, self._advance(draft.step, draft)).encode()


class TagTable:
    """A writer's tags."""

    def __init__(self, note: Note, history: History) -> None:
        self.history = history
        self.scalars: dict[str, TagState] = {}  # those that the fast path may take
        self.has_hparams = False
        self._has_events = False
        self._lock = threading.RLock()  # re-entrant, since a signal handler may write
        self._note = note
        self._states: dict[str, TagState] = {}

    def claim(self, tags: Sequence[str], kind: str) -> list[TagState]:
        """Take all of the tags for this kind, or none of them."""
        for tag in tags:
            self.check(tag, kind)
        states = self._states
        if len(states) >= MAX_REMEMBERED:
            states.clear()
            self.scalars.clear()
        return [states.get(tag) or states.setdefault(tag, TagState(tag, kind)) for tag in tags]

    def check(self, tag: str, kind: str) -> None:
        state = self._states.get(tag)
        if state is not None and state.kind != kind:
            raise invalid(
                tag,
                f"it already holds {state.kind}, so it cannot hold {kind} too: "
                "TensorBoard would delete points; use another tag",
            )

    def kind_of(self, tag: str) -> str:
        state = self._states.get(tag)
        return "" if state is None else state.kind

    def last_step(self, tag: str) -> int | None:
        state = self._states.get(tag)
        return None if state is None or state.last_step == MAX_STEP else state.last_step

    def in_order(self, event: NewEvent, offer: Callable[[Record], Result]) -> Result:
        """`unwrap`, and `offer` the record to the queue, with no other thread in between.

        Otherwise a higher step could overtake one that seemed to rise, which would then hide it.
        """
        tags = [state.tag for state in event.states if state.kind == scalar.KIND]
        with self._lock:
            for tag in tags:
                self.scalars.pop(tag, None)  # the fast path takes no lock, so it has to stay out
            result = offer(self.unwrap(event))
            for tag in tags:
                state = self._states.get(tag)
                if state is not None and state.kind == scalar.KIND:
                    self.scalars[tag] = state
        return result

    def unwrap(self, event: NewEvent) -> Record:
        record = self.advance(event.states, event.step, event.record)
        if event.is_purge_marker:
            self._purge(event.step)
        return record

    def advance(self, states: Sequence[TagState], step: int, record: Record) -> Record:
        """Note an event of these tags. Gives the record to queue in its place."""
        for state in states:
            if step <= state.last_step:
                break
        else:
            for state in states:
                state.last_step = step
            if states:
                return record
        return self._advance_with_care(states, step, record)

    def _advance_with_care(self, states: Sequence[TagState], step: int, record: Record) -> Record:
        # The states may be from before this table took another's over.
        if any(self._states.get(state.tag) is not state for state in states):
            states = [self.claim((state.tag,), state.kind)[0] for state in states]
        event = WatchedEvent(record, step, self.history)
        for state in states:
            if state.tag in (hparams.TAG, layout.TAG):
                event.setting = state.tag
            elif state.kind != hparams.KIND:
                self._watch(state, event)
        if isinstance(record, Draft) and record.kind == hparams.KIND:
            event.setting = hparams.TAG
        self.has_hparams |= event.setting == hparams.TAG
        saves_files = isinstance(record, Draft) and record.saves_files
        # The run is looked at before it holds anything of this writer's.
        is_first = not self._has_events and self.history.mode != "warn"
        self._has_events = True
        return event if event.visits or event.setting or saves_files or is_first else record

    def _watch(self, state: TagState, event: WatchedEvent) -> None:
        """Move the state on, and add the tag's curve to the event if the worker has to see it."""
        step, history = event.step, self.history
        curve = state.curve
        if state.is_new:
            state.is_new, state.last_step, state.lowest_step = False, step, step
            if history.is_first_attempt or history.mode == "warn":
                return
            curve = Curve(state.tag, state.kind, step, is_first=True)
            if history.mode == "insert":  # an earlier writer's curve may reach any step
                state.last_step = curve.bound = MAX_STEP
        elif step > state.last_step:
            state.last_step = step
            return
        else:
            if step == state.last_step:
                self._count_repeat(state)
            if history.mode == "warn":
                return self._warn_of_fall(state, step)
            has_fallen = step < state.last_step or (curve is not None and curve.has_fallen)
            if history.is_first_attempt and not has_fallen:
                return
            if curve is None or curve.bound != state.last_step:
                curve = Curve(state.tag, state.kind, state.last_step)
            elif step > curve.sent_step and curve.ended_at >= curve.fell_at:
                # The curve has been cut, and every step since has risen from there.
                state.last_step, curve.bound = step, None
                return
            curve.has_fallen = has_fallen
            event.goes_back |= has_fallen
        curve.sent += 1
        if step <= curve.sent_step:
            curve.fell_at = curve.sent
        visit = Visit(curve, curve.sent, curve.fell_at, curve.sent_step, state.lowest_step)
        event.visits.append(visit)
        curve.sent_step, state.curve = step, curve
        state.lowest_step = min(state.lowest_step, step)

    def _warn_of_fall(self, state: TagState, step: int) -> None:
        if step < state.last_step:
            self._note(
                state.tag,
                "step order",
                f"step {step} follows step {state.last_step}, so TensorBoard will drop the earlier "
                f'points from step {step} on; out_of_order="auto" would keep them',
            )
        state.last_step = step

    def _count_repeat(self, state: TagState) -> None:
        step = state.last_step
        state.repeats = state.repeats + 1 if step == state.repeated_step else 1
        state.repeated_step = step
        if state.repeats == _MANY_REPEATS and state.kind == scalar.KIND:
            self._note(
                state.tag,
                "repeated step",
                f"step {step} is written again and again, and TensorBoard keeps only the last "
                "value; give each its own step, or gather them in an asynclog.Metrics",
            )

    def retract(self, record: Record) -> None:
        """The record was not accepted, so its caller may send it again."""
        if isinstance(record, AwaitedStep):  # this table has not seen it yet
            record.draft.was_refused = True
            return
        if isinstance(record, WatchedEvent):
            for curve, *_ in record.visits:
                if curve.sent == 1 and curve.is_first:
                    self._forget_step(curve.tag)
            record = record.record
        if isinstance(record, Draft):
            record.was_refused = True
        if self.history.mode == "warn":
            if isinstance(record, Draft):
                tags = record.tags
            else:
                tags = tuple(value.tag for value in Event.FromString(record).summary.value)  # type: ignore[arg-type]
            for tag in tags:
                self._forget_step(tag)

    def _forget_step(self, tag: str) -> None:
        state = self._states.get(tag)
        if state is not None:
            state.is_new, state.last_step = True, MAX_STEP

    def _purge(self, step: int) -> None:
        """After a purge marker, the steps from its own on are meant to come again."""
        if self.history.mode == "warn":
            for tag in list(self._states):
                self._forget_step(tag)
            return
        for state in list(self._states.values()):
            if step <= state.last_step < MAX_STEP:
                state.last_step = max(step - 1, MIN_STEP)
                if state.curve is not None:
                    state.curve.bound = None

    def take_over(self, earlier: TagTable) -> None:
        """Go on from what another writer of the same run has written."""
        self.history, self._states = earlier.history, earlier._states
        self.scalars, self._lock = earlier.scalars, earlier._lock
        self.has_hparams |= earlier.has_hparams

    def inherit_kinds(self, parents: TagTable) -> None:
        """For a child process, which writes a run of its own."""
        states = list(parents._states.values())
        self._states = {state.tag: TagState(state.tag, state.kind) for state in states}
