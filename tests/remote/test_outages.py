import shutil
import time
import traceback
import warnings

import pytest

from asynclog import AsyncEventWriter, AsynclogWarning, EventWriter, WriteError
from asynclog._core.remote import uploader
from asynclog._io.urls import redact
from tests.remote.store import segments, size_of, steps_in
from tests.support.waiting import until

# Whether a background attempt fails before a call asks for one is a matter of timing.
may_warn = pytest.mark.filterwarnings("ignore:what .*(could not be uploaded|cannot be read)")


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(uploader, "_FIRST_DELAY", 0.002)


def test_logging_goes_on_and_uploads_catch_up_by_themselves(store, spool, quick_retries):
    with pytest.warns(AsynclogWarning) as said, EventWriter(store.url, max_file_bytes=1) as writer:
        store.go_down()
        before = store.requests
        for step in range(20):
            writer.write_scalar("x", step, 1)
        until(lambda: store.requests > before + 2)
        assert steps_in(spool) == list(range(20))
        store.come_back()
        until(lambda: len(store.uploads) == 20)
    assert steps_in(store.folder) == list(range(20))
    unread, warning = sorted(said, key=lambda each: "keeps trying" in str(each.message))
    assert "a rerun would hide it" in str(unread.message)
    assert "the store is down" in str(warning.message)
    assert str(spool) in str(warning.message)


@may_warn
def test_retries_back_off(store, quick_retries):
    with EventWriter(store.url, max_file_bytes=1) as writer:
        writer.write_scalar("x", -1, 1)  # the first event asks the store at once
        writer.flush(durable=True)
        store.go_down()
        before, began_at = store.requests, time.monotonic()
        for step in range(20):  # new segments are no reason to hurry
            writer.write_scalar("x", step, 1)
        until(lambda: store.requests >= before + 7)
        assert time.monotonic() - began_at >= 0.75 * 0.002 * (1 + 2 + 4 + 8 + 16 + 32)
        store.come_back()


@may_warn
def test_each_failed_upload_counts_as_an_error(store, quick_retries):
    with EventWriter(store.url, max_file_bytes=1) as writer:
        store.lost_answers = 3
        writer.write_scalar("x", 1, 1)
        until(lambda: len(store.uploads) == 4)
    assert writer.stats() == (1, 0, 0, 3)


@may_warn
async def test_a_run_can_start_in_an_outage_and_a_durable_flush_says_where_it_is(store, spool):
    store.go_down()
    async with AsyncEventWriter(store.url) as writer:
        await writer.write_scalar("x", 1, 1)
        with pytest.raises(WriteError, match="the store is down") as caught:
            await writer.flush(durable=True)
        assert str(spool) in str(caught.value)
        store.come_back()
        await writer.flush(durable=True)
        assert steps_in(store.folder) == [1]


@may_warn
def test_an_upload_whose_answer_was_lost_leaves_no_duplicate(store, quick_retries):
    with EventWriter.create(store.folder / "events.out.tfevents.9000000000.zzz") as earlier:
        earlier.write_scalar("x", 0, 1)
    store.lost_answers = 2
    with EventWriter(store.url, max_file_bytes=1) as writer:
        writer.write_scalar("x", 1, 1)
        until(lambda: len(store.uploads) == 3)
    assert steps_in(store.folder) == [0, 1]


@may_warn
@pytest.mark.parametrize("trouble", ["down", "stalled", "refused"])
def test_close_gives_up_and_says_where_the_rest_is(store, spool, trouble):
    writer = EventWriter(store.url, close_timeout=600 if trouble == "refused" else 0.3)
    writer.write_scalar("x", 1, 1)
    writer.flush(durable=True)
    if trouble == "stalled":
        store.gate.clear()
    else:
        store.error = ConnectionError("down") if trouble == "down" else PermissionError("refused")
    writer.write_scalar("x", 2, 1)
    with pytest.raises(WriteError) as caught:
        writer.close()
    (folder,) = spool.glob("[!.]*")
    assert f"is in {folder}" in str(caught.value)
    assert "lost" not in caught.value.strerror
    assert (steps_in(store.folder), steps_in(folder)) == ([1], [2])


@may_warn
def test_a_full_spool_stays_in_its_bound_and_loses_nothing(store, spool):
    with EventWriter(store.url, max_spool_bytes=4000) as writer:
        store.go_down()
        with pytest.raises(WriteError, match=r"spool is full \(max_spool_bytes=4000\)") as caught:
            for step in range(1000):
                writer.write_scalar("x", step, 1)
        assert str(spool) in str(caught.value)
        assert 3000 < size_of(spool) <= 4000
        store.come_back()
        writer.write_scalar("x", step + 1, 1)
    assert steps_in(store.folder) == list(range(step + 2))


def test_slow_uploads_hold_writing_back_without_an_error(store, spool):
    with EventWriter(store.url, max_spool_bytes=4000, auto_flush=False) as writer:
        store.gate.clear()
        for step in range(500):
            writer.nowait.write_scalar("x", step, 1)
        until(lambda: size_of(spool) > 2500)
        assert size_of(spool) <= 4000
        assert writer.stats().pending > 0
        store.gate.set()
    assert steps_in(store.folder) == list(range(500))


def test_a_record_larger_than_the_spool_passes_alone(store):
    with EventWriter(store.url, max_spool_bytes=1000) as writer:
        for step in range(3):
            writer.write_tensor("x", step, list(range(1000)))
    assert steps_in(store.folder) == [0, 1, 2]


def test_a_cleaned_spool_is_reported_and_the_rest_goes_up(store, spool):
    with (
        pytest.warns(AsynclogWarning, match="was deleted"),
        EventWriter(store.url) as writer,
    ):
        writer.write_scalar("x", 1, 1)
        shutil.rmtree(spool)
        writer.flush(durable=True)
        writer.write_scalar("x", 2, 1)
    assert steps_in(store.folder) == [2]


def test_refused_keys_are_reported_on_entry(store, spool):
    store.error = PermissionError("Access Denied")
    with pytest.raises(WriteError, match="Access Denied"):
        EventWriter(store.url).__enter__()
    assert segments(spool) == []


def test_credentials_are_in_no_message_traceback_or_path(store, spool):
    url = f"store://someone:hunter2@{store.folder}"
    options = {"secret": "swordfish"}
    store.error = RuntimeError(f"{url} refused someone with hunter2 and swordfish")
    shown = []
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        writer = EventWriter(url, storage_options=options, close_timeout=0.2)
        writer.write_scalar("x", 1, 1)
        until(lambda: writer.flush() or said)
        for call in (lambda: writer.flush(durable=True), writer.close):
            with pytest.raises(WriteError, match="refused") as caught:
                call()
            shown += traceback.format_exception(caught.value)
    shown += [*(str(warning.message) for warning in said), *map(str, spool.rglob("*"))]
    for secret in ("someone", "hunter2", "swordfish"):
        assert secret not in "".join(shown)


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("az://b/run?sv=1&sig=0123456789abcdef", {}),
        ("", {"client_kwargs": {"headers": {"Authorization": "Bearer 0123456789abcdef"}}}),
        ("", {"connection_string": "AccountName=a;AccountKey=0123456789abcdef=="}),
        ("", {"auth": ("me", b"0123456789abcdef")}),
        ("", {"key": "0123456789abcdef\n"}),
        ("", {"endpoint_url": "http://me:0123456789abcdef@host"}),
    ],
)
def test_a_secret_is_hidden_when_quoted_by_itself(url, options):
    assert redact("bad value '0123456789abcdef'", url, options) == "bad value '***'"


def test_keys_from_the_environment_are_hidden(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP\n")
    assert redact(r"Invalid header b'Credential=MADEUP\n'") == r"Invalid header b'Credential=***\n'"
