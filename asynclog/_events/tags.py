"""What a writer remembers of its tags, to catch the two mistakes that make TensorBoard drop data.

Threads share this without a lock: a race can only cost a warning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from asynclog._events.meta import MIN_STEP
from asynclog._summaries.draft import Note, invalid

# Past this many, the writer forgets them all and starts again, so that memory stays bounded.
MAX_REMEMBERED = 250_000


class TagState:
    __slots__ = ("kind", "last_step", "tag")

    def __init__(self, tag: str, kind: str) -> None:
        self.tag = tag
        self.kind = kind
        self.last_step = MIN_STEP


class TagTable:
    def __init__(self, note: Note) -> None:
        self._note = note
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
            if step < state.last_step:
                self._note(
                    state.tag,
                    "step order",
                    f"step {step} follows step {state.last_step}, so TensorBoard will drop "
                    f"the earlier points from step {step} on",
                )
            state.last_step = step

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
