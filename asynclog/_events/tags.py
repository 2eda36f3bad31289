"""What a writer remembers of its tags, to catch the two mistakes that make TensorBoard drop data.

Threads share this without a lock: a race can only cost a warning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from asynclog._summaries import scalar
from asynclog._summaries.draft import Note, invalid
from asynclog.meta import MIN_STEP

# Past this many, the writer forgets them all and starts again, so that memory stays bounded.
MAX_REMEMBERED = 250_000
# A few repeats of a step are an update. This many are measurements that are being lost.
_MANY_REPEATS = 32


class TagState:
    __slots__ = ("kind", "last_step", "repeated_step", "repeats", "tag")

    def __init__(self, tag: str, kind: str) -> None:
        self.tag = tag
        self.kind = kind
        self.last_step = self.repeated_step = MIN_STEP
        self.repeats = 0  # of `repeated_step`


def step_back_warning(step: int, last_step: int) -> str:
    return (
        f"step {step} follows step {last_step}, so TensorBoard will drop the earlier points "
        f"from step {step} on"
    )


class TagTable:
    """Owns the kind and the last step of each tag.

    `advises` says that the caller can use the settings and classes that a warning would name.
    """

    def __init__(self, note: Note, *, checks_order: bool = True, advises: bool = True) -> None:
        self._note = note
        self._checks_order = checks_order
        self._advises = advises
        self._states: dict[str, TagState] = {}

    def claim(self, tags: Sequence[str], kind: str) -> list[TagState]:
        """Take all of the tags for this kind, or none of them."""
        for tag in tags:
            self.check(tag, kind)
        if len(self._states) >= MAX_REMEMBERED:
            self._states = {}
        states = self._states
        return [states.get(tag) or states.setdefault(tag, TagState(tag, kind)) for tag in tags]

    def check(self, tag: str, kind: str) -> None:
        if (state := self._states.get(tag)) is not None and state.kind != kind:
            raise invalid(
                tag,
                f"it already holds {state.kind}, so it cannot hold {kind} too: "
                "TensorBoard would delete points; use another tag",
            )

    def advance(self, states: Sequence[TagState], step: int) -> None:
        for state in states:
            if step <= state.last_step:
                self._note_no_rise(state, step)
            state.last_step = step

    def _note_no_rise(self, state: TagState, step: int) -> None:
        if step < state.last_step:
            if self._checks_order:
                advice = '; out_of_order="insert" would keep them' if self._advises else ""
                self._note(
                    state.tag, "step order", step_back_warning(step, state.last_step) + advice
                )
        elif self._advises and state.kind == scalar.KIND:
            state.repeats = state.repeats + 1 if step == state.repeated_step else 1
            state.repeated_step = step
            if state.repeats == _MANY_REPEATS:
                self._note(
                    state.tag,
                    "repeated step",
                    f"step {step} is written again and again, and TensorBoard keeps only the last "
                    "value; gather them in a Metrics, and write that with write_metrics",
                )

    def inherit_kinds(self, earlier: TagTable) -> None:
        states = list(earlier._states.values())
        self._states = {state.tag: TagState(state.tag, state.kind) for state in states}

    def restart(self) -> None:
        """After a purge marker, a lower step is meant."""
        self.forget_steps(list(self._states))

    def forget_steps(self, tags: Iterable[str]) -> None:
        for tag in tags:
            if (state := self._states.get(tag)) is not None:
                state.last_step = MIN_STEP
