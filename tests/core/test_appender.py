"""The appender and its twin, driven as the worker drives them. `make test-sanitizers` runs this."""

import contextlib
import gc
import importlib.util
import itertools
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from asynclog._core import appender as chosen
from asynclog._core.appender import CALLED, DONE, DUE, MISSED, QUEUED, REFUSED
from asynclog._formats.tfrecord import TFRECORD
from tests.support.waiting import until

frame = TFRECORD.encode
NEVER = 1e6  # as a delay
compiled_only = pytest.mark.skipif(not chosen.IS_COMPILED, reason="the extension is not in use")


def load_twin():
    spec = importlib.util.spec_from_file_location("twin", chosen.__file__)
    twin = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASYNCLOG_PURE_PYTHON", "1")
        spec.loader.exec_module(twin)
    return twin


class Rig:
    """An appender with a file, and the least of a worker."""

    def __init__(self, module, path, delay=0.0, inline=False, limit=sys.maxsize):
        self.inbox, self.news = [], []
        self.path, self.limit = path, limit
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.appender = module.Appender(self.inbox, self.news.append, delay=delay, inline=inline)
        self.appender.capacity = 2**20
        self.serve()

    def serve(self):
        while True:
            data, _, position = self.appender.take()
            assert os.write(self.descriptor, data[position:]) == len(data) - position
            size = os.fstat(self.descriptor).st_size
            if self.appender.resume(self.descriptor, self.path, size, self.limit):
                return

    def append(self, payload, wait=True):
        outcome = self.appender.append(payload, wait)
        if outcome == CALLED:
            return DUE if self.appender.flush() else MISSED
        return outcome

    def store(self, payload):
        written = self.appender.written
        assert self.append(payload) in (DONE, DUE, MISSED)
        until(lambda: self.appender.written > written and not self.appender.pending_bytes)

    def payloads(self):
        data, position, payloads = self.path.read_bytes(), 0, []
        while position < len(data):
            payload, position = TFRECORD.decode(data, position)
            payloads.append(payload)
        return payloads

    def close(self):
        self.appender.close()
        self.appender.take()
        os.close(self.descriptor)


@pytest.fixture(params=[pytest.param("compiled", marks=compiled_only), "twin"])
def module(request):
    return chosen if request.param == "compiled" else load_twin()


@pytest.fixture
def make_rig(module, tmp_path, disk):
    rigs = []

    def make(**settings):
        rigs.append(Rig(module, tmp_path / str(len(rigs)), **settings))
        return rigs[-1]

    yield make
    disk.repair()
    for rig in rigs:
        rig.close()


@pytest.mark.skipif(not os.environ.get("CI"), reason="a machine may have no compiler")
def test_the_extension_was_built():
    importlib.import_module("asynclog._native")
    assert chosen.IS_COMPILED or os.environ.get("ASYNCLOG_PURE_PYTHON")


@pytest.mark.parametrize("inline", [False, True])
def test_a_record_is_in_the_file_when_it_is_called_done(make_rig, inline):
    rig = make_rig(inline=inline)
    expected = b""
    for size in (*range(40), 255, 256, 2**14, 2**16):
        payload = bytes(range(256)) * (size // 256) + b"x" * (size % 256)
        expected += frame(payload)
        outcome = rig.append(payload)
        if outcome == MISSED:
            until(lambda: not rig.appender.look())
        else:
            assert outcome in (DONE, DUE)
        assert rig.path.read_bytes() == expected
    assert (rig.appender.accepted, rig.appender.written) == (44, 44)
    assert rig.appender.size == len(expected)


def test_what_it_refuses(make_rig):
    rig = make_rig(delay=NEVER, limit=100)
    append = rig.appender.append
    assert append(bytes(84), False) == REFUSED  # it would end the file
    rig.appender.take()
    assert append(bytes(2**16 + 1), False) == REFUSED
    rig.inbox.append(b"earlier")
    assert append(b"a", False) == REFUSED
    rig.inbox.clear()
    rig.appender.capacity = 17
    assert append(b"ab", False) == REFUSED
    assert append(b"a", True) == QUEUED
    assert append(b"", False) == REFUSED
    rig.appender.close()
    rig.appender.capacity = 2**20
    assert append(b"a", False) == REFUSED
    assert rig.appender.take() == (frame(b"a"), [1], 0)


def test_it_does_not_resume_with_more_than_the_file_has_room_for(make_rig):
    rig = make_rig()
    rig.appender.take()
    assert rig.append(bytes(84)) == QUEUED
    assert not rig.appender.resume(rig.descriptor, rig.path, 0, 100)
    assert rig.appender.resume(rig.descriptor, rig.path, 0, 101)
    until(lambda: rig.appender.written == 1)


def test_a_buffered_record_waits_for_its_delay_a_flush_or_a_batch(make_rig):
    soon, flushed, batched = make_rig(delay=0.01), make_rig(delay=NEVER), make_rig(delay=NEVER)
    for rig in (soon, flushed, batched):
        assert rig.appender.append(b"a", False) in (DONE, DUE)
    until(lambda: soon.appender.written)
    assert flushed.payloads() == batched.payloads() == []
    flushed.appender.flush()
    for _ in range(4):
        batched.appender.append(bytes(2**16), False)
    until(lambda: flushed.appender.written and batched.appender.written)


def test_the_worker_is_told_once_and_again_when_only_it_can_go_on(make_rig):
    rig = make_rig(delay=NEVER)
    for _ in range(2):
        rig.appender.append(b"a", False)
    assert rig.news == [False]
    assert rig.appender.look()
    rig.appender.append(b"a", False)
    assert rig.news == [False, False]
    rig.appender.take()
    for _ in range(6):
        rig.appender.append(bytes(2**16), False)
    assert rig.news == [False, False, False, True]


def test_an_interrupted_call_to_the_worker_is_made_again(module):
    calls = []

    def interrupted(is_urgent):
        calls.append(is_urgent)
        raise KeyboardInterrupt

    appender = module.Appender([], interrupted, delay=0, inline=False)
    appender.capacity = 1000
    for payload in (b"a", b"b"):
        with pytest.raises(KeyboardInterrupt):
            appender.append(payload, False)
    assert calls == [True, True]
    assert appender.take()[0] == frame(b"a") + frame(b"b")


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("room", [0, 1, 16])
def test_at_a_full_disk_it_stops_and_keeps_the_rest(make_rig, disk, room, inline):
    rig = make_rig(inline=inline)
    rig.store(b"a")
    disk.fail(after=room)
    assert rig.append(b"b") == MISSED
    until(lambda: rig.appender.has_failed)
    assert rig.append(b"c") == REFUSED
    assert rig.appender.take() == (frame(b"b"), [1], room)
    assert (rig.appender.written, rig.appender.size) == (1, 17 + room)


def test_a_batch_that_is_cut_counts_its_whole_records(make_rig, disk):
    rig = make_rig(delay=NEVER)
    for payload in (b"a", b"b", b"cc"):
        rig.appender.append(payload, False)
    disk.fail(after=20)
    rig.appender.flush()
    until(lambda: rig.appender.has_failed)
    assert rig.appender.take() == (frame(b"b") + frame(b"cc"), [1, 2], 3)
    assert (rig.appender.accepted, rig.appender.written) == (3, 1)


def replace(path):
    path.with_name("other").write_bytes(path.read_bytes())
    path.with_name("other").replace(path)


@pytest.mark.parametrize(
    "harm",
    [
        Path.unlink,
        lambda path: path.rename(path.with_name("moved")),
        lambda path: os.truncate(path, 3),
        lambda path: path.write_bytes(bytes(100)),
        replace,
    ],
    ids=["deleted", "moved", "truncated", "overwritten", "replaced"],
)
def test_it_stops_when_the_file_is_no_longer_its_own(make_rig, harm):
    rig = make_rig()
    rig.store(b"a")
    harm(rig.path)
    assert rig.append(b"b") == MISSED
    until(lambda: rig.appender.has_failed)
    assert rig.appender.take() == (frame(b"b"), [1], 0)


def test_a_stall_holds_up_neither_callers_nor_close(make_rig, disk):
    rig = make_rig()
    disk.stall()
    assert rig.append(b"a") == MISSED
    until(disk.is_blocking_a_write)
    assert rig.append(b"b") == MISSED
    rig.appender.close()
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(rig.appender.take)
        disk.repair()
    assert taken.result() == (frame(b"b"), [1], 0)
    assert rig.payloads() == [b"a"]


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_neither_writes_nor_hangs(make_rig, disk):
    rig = make_rig()
    disk.stall()
    rig.appender.append(b"a", False)
    until(disk.is_blocking_a_write)
    if (child := os.fork()) == 0:
        is_refused = rig.append(b"child") == REFUSED
        rig.appender.close()
        del rig.appender
        os._exit(0 if is_refused else 1)
    assert os.waitpid(child, 0)[1] == 0
    disk.repair()
    until(lambda: rig.appender.written)
    assert rig.payloads() == [b"a"]


def native_threads():
    """The folder in /proc of each of the compiled appenders' threads."""
    found = set()
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            if (task / "comm").read_text() == "asynclog-append\n":
                found.add(task)
    return found


@compiled_only
def test_the_thread_blocks_signals_sleeps_and_ends_with_its_owner(tmp_path):
    others = native_threads()
    rig = Rig(chosen, tmp_path / "file", delay=NEVER)
    rig.appender.append(b"a", False)
    (task,) = until(lambda: native_threads() - others)

    def status():
        return dict(line.split(":\t") for line in (task / "status").read_text().splitlines())

    blocked = int(status()["SigBlk"], 16)
    assert all(blocked >> (number - 1) & 1 for number in (signal.SIGINT, signal.SIGTERM))
    until(lambda: status()["State"].startswith("S"))
    os.close(rig.descriptor)
    rig.inbox.append(rig)  # a cycle through the appender
    owner = weakref.ref(rig)
    del rig
    gc.collect()
    assert owner() is None
    until(lambda: not task.exists())


@pytest.mark.parametrize(
    "settings", [{}, {"inline": True}, {"delay": 0.001}], ids=["waiting", "inline", "buffered"]
)
def test_threads_race_with_the_worker(make_rig, settings):
    rig = make_rig(**settings)
    rig.appender.capacity = 2000
    count = int(os.environ.get("STRESS_RECORDS", 150))
    on_disk = os.open(rig.path, os.O_RDONLY)

    def write(name):
        for number in range(count):
            payload = b"%d %d " % (name, number) + bytes(number % 50)
            waits = "delay" not in settings and number % 3 == 0
            while (outcome := rig.append(payload, waits)) == REFUSED:
                time.sleep(0)
            if waits and outcome in (DONE, DUE) and number % 50 == 0:
                assert frame(payload) in os.pread(on_disk, 2**24, 0)
            if number % 64 == 0:
                rig.appender.flush()

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, name) for name in range(4)]
        while not all(writer.done() for writer in writers):
            rig.serve()
            rig.appender.look()
            time.sleep(0.0005)
    os.close(on_disk)
    assert [writer.result() for writer in writers] == [None] * 4
    rig.serve()
    found = [[*map(int, payload.split()[:2])] for payload in rig.payloads()]
    in_order = sorted(found, key=lambda record: record[0])
    assert in_order == [[name, number] for name in range(4) for number in range(count)]
    assert rig.appender.accepted == 4 * count


def test_nothing_gets_in_once_the_capacity_is_zero(make_rig):
    for _ in range(int(os.environ.get("STRESS_RECORDS", 150)) // 50):
        rig = make_rig()
        has_begun = threading.Event()

        def write(rig=rig, has_begun=has_begun):
            for count in itertools.count():
                outcome = rig.appender.append(b"a", False)
                has_begun.set()
                if outcome == REFUSED:
                    return count

        with ThreadPoolExecutor(2) as pool:
            writers = [pool.submit(write) for _ in range(2)]
            has_begun.wait()
            rig.appender.capacity = 0
            rig.serve()
        until(lambda rig=rig: not rig.appender.look())
        assert len(rig.payloads()) == sum(writer.result() for writer in writers)
