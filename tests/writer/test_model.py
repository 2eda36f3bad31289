"""Seeded sequences of writes, flushes, cancellations and faults, against a simple model.

The model: a call that returned or raised `WriteError` is in the file, a refused one is not, a
cancelled one may be; all in call order, once each, and with no half record between them.
"""

import asyncio
import shutil
import tempfile

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from asynclog import AsyncEventWriter, QueueFullError, WriteError
from tests.support.logs import files_of, steps_of
from tests.support.storage import FaultyDisk, parse

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps its records:asynclog.AsynclogWarning")


class WriterMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.disk = FaultyDisk(self.patch)
        self.loop = asyncio.new_event_loop()
        self.folder = tempfile.mkdtemp()
        self.writer = AsyncEventWriter(self.folder)
        self.calls = []  # a future for each step
        self.unwaited = set()

    @initialize(
        auto_flush=st.sampled_from([True, False]),
        inline=st.sampled_from([False, True]),
        max_pending_bytes=st.sampled_from([2**20, 3000, 1]),
        max_file_bytes=st.sampled_from([None, 200]),
    )
    def open(self, **settings):
        self.auto_flush = settings["auto_flush"]
        self.writer = AsyncEventWriter(self.folder, **settings)

    def run(self, awaitable):
        return self.loop.run_until_complete(awaitable)

    @rule(sizes=st.lists(st.sampled_from([0, 1, 900]), min_size=1, max_size=4))
    def write(self, sizes):
        for size in sizes:
            step = len(self.calls)
            if size:
                call = self.writer.write_tensor("tensor", step, np.zeros(size, np.uint8))
            else:
                call = self.writer.write_scalar("scalar", step, 1.0)
            self.calls.append(self.loop.create_task(call))
        self.run(asyncio.sleep(0))

    @rule()
    def write_without_waiting(self):
        outcome = self.loop.create_future()
        try:
            outcome.set_result(self.writer.nowait.write_scalar("scalar", len(self.calls), 1.0))
        except QueueFullError as error:
            outcome.set_exception(error)
        self.unwaited.add(len(self.calls))
        self.calls.append(outcome)

    @precondition(lambda self: self.calls)
    @rule(back=st.integers(1, 4))
    def cancel(self, back):
        self.calls[-min(back, len(self.calls))].cancel()
        self.run(asyncio.sleep(0))

    @rule(after=st.integers(0, 1200))
    def storage_fails(self, after):
        self.disk.fail(after)

    @rule(piece=st.sampled_from([13, 2**62]))
    def storage_is_back(self, piece):
        self.disk.repair(piece)

    @rule()
    def flush(self):
        try:
            self.run(self.writer.flush())
        except WriteError:
            assert self.disk.budget == 0, "a stale error"
        else:
            self.check_whole_file()

    @invariant()
    def awaited_writes_are_stored(self):
        returned = {step for step, outcome in self.outcomes() if outcome is None}
        stored = steps_of(self.folder)
        assert stored == sorted(set(stored))
        if self.auto_flush:
            assert returned - self.unwaited <= set(stored)

    def outcomes(self):
        settled = [(n, call) for n, call in enumerate(self.calls) if call.done()]
        return [(step, call.exception()) for step, call in settled if not call.cancelled()]

    def check_whole_file(self):
        if self.calls:
            self.run(asyncio.wait(self.calls))
        stored = steps_of(self.folder)
        for step, outcome in self.outcomes():
            assert isinstance(outcome, None | WriteError | QueueFullError)
            assert (step in stored) != isinstance(outcome, QueueFullError)
        assert self.writer.stats()[:3] == (len(stored), 0, 0)

    def teardown(self):
        try:
            self.disk.repair()
            self.run(self.writer.close())
            self.check_whole_file()
            assert all(parse(file.read_bytes()) for file in files_of(self.folder))
        finally:
            self.patch.undo()
            self.loop.close()
            shutil.rmtree(self.folder)


@pytest.mark.slow
def test_the_writer_follows_the_model():
    options = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(
        WriterMachine,
        settings=settings(derandomize=True, max_examples=60, stateful_step_count=25, **options),
    )
