"""The middleware around bare ASGI apps. tests/peers has it under FastAPI and uvicorn."""

import asyncio
import contextlib
import itertools
import os
import threading
import typing
from datetime import timedelta
from pathlib import Path

import pytest

from asynclog import AsynclogWarning, InvalidValueError, merge_runs, read_scalars, read_values
from asynclog.integrations import _asgi_protocol, _worker_run, asgi
from asynclog.integrations.asgi import AsynclogMiddleware
from tests.integrations.asgi_calls import counts, request, serving
from tests.support.storage import FaultyDisk
from tests.support.waiting import eventually

START = {"type": "http.response.start", "status": 200}
TWO_BYTES = START | {"headers": [(b"content-length", b"2")]}
PART = {"type": "http.response.body", "body": b"a", "more_body": True}
END = {"type": "http.response.body", "body": b"z"}


def scripted(*steps):
    """An app without lifespan support, which sends, raises or calls each step in turn."""

    async def app(scope, receive, send):
        assert scope["type"] != "lifespan"
        for step in steps:
            if isinstance(step, dict):
                await send(step)
            elif isinstance(step, BaseException):
                raise step
            elif step == "receive":
                await receive()
            else:
                step(scope)

    return app


ok = scripted(START, END)


async def client_has_left():
    return {"type": "http.disconnect"}


def totals(logdir):
    found = counts(logdir)
    return {tag[9:]: count for tag, count in found.items() if tag.startswith("requests/")}


def routes(logdir):
    tags = [tag for tag in counts(logdir) if tag.startswith("routes/")]
    return {tag.removeprefix("routes/").rpartition("/")[0] for tag in tags}


# Requests.


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([START, END], ["2xx"]),
        ([START | {"status": 404}, END], ["4xx"]),
        ([START | {"status": 9999}, END], ["5xx"]),
        ([START, PART, PART, END], ["2xx"]),
        ([START, {"type": "http.response.pathsend", "path": "/file"}], ["2xx"]),
        ([], ["5xx"]),
        ([START, PART], ["5xx"]),
        ([LookupError()], ["5xx", "exceptions"]),
        ([OSError()], ["5xx", "exceptions"]),
        ([START, PART, LookupError()], ["5xx", "exceptions"]),
        ([START, END, LookupError()], ["2xx", "exceptions"]),
        (["receive", LookupError()], ["disconnected"]),
        ([START, PART, "receive", END], ["disconnected"]),
        ([START, END, "receive"], ["2xx"]),
        ([TWO_BYTES, PART, "receive"], ["disconnected"]),
        ([TWO_BYTES, PART, PART, "receive"], ["2xx"]),
        ([TWO_BYTES, PART, PART, asyncio.CancelledError()], ["2xx"]),
        ([START | {"status": 304}, "receive"], ["3xx"]),
        ([START, PART, asyncio.CancelledError()], ["disconnected"]),
    ],
)
async def test_a_request_has_one_outcome_and_passes_unchanged(steps, expected, tmp_path):
    app, sent, raised = AsynclogMiddleware(scripted(*steps), tmp_path), asyncio.Queue(), []
    async with serving(app):
        try:
            await request(app, receive=client_has_left, send=sent.put)
        except (Exception, asyncio.CancelledError) as error:
            raised.append(error)
    passed = [sent.get_nowait() for _ in range(sent.qsize())]
    assert passed + raised == [step for step in steps if step != "receive"]
    prefixes = "requests", "routes/GET unmatched"
    assert counts(tmp_path) == {f"{a}/{b}": 1 for a in prefixes for b in ["seconds", *expected]}


@pytest.mark.parametrize(
    ("error", "expected"),
    [(ConnectionResetError, {"disconnected": 1}), (RuntimeError, {"5xx": 1, "exceptions": 1})],
)
async def test_a_last_send_that_fails(error, expected, tmp_path):
    async def send(message):
        if message is END:
            raise error

    async with serving(app := AsynclogMiddleware(ok, tmp_path)):
        with pytest.raises(error):
            await request(app, send=send)
    assert totals(tmp_path) == {"seconds": 1, **expected}


@pytest.mark.parametrize(
    ("last", "expected"), [(END | {"body": b""}, "2xx"), (PART, "disconnected")]
)
async def test_a_send_that_fails_once_the_length_is_reached(last, expected, tmp_path):
    async def send(message):
        if message is last:
            raise ConnectionResetError

    parts = [dict(PART)] * (1 if last is PART else 2)
    async with serving(app := AsynclogMiddleware(scripted(TWO_BYTES, *parts, last), tmp_path)):
        with pytest.raises(ConnectionResetError):
            await request(app, send=send)
    assert totals(tmp_path) == {"seconds": 1, expected: 1}


async def test_the_time_covers_a_whole_stream_and_no_background_task(tmp_path, monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(_asgi_protocol, "perf_counter", lambda: sum(clock))
    steps = START, PART, lambda _: clock.append(2), END, lambda _: clock.append(60)
    async with serving(app := AsynclogMiddleware(scripted(*steps), tmp_path)):
        await request(app)
    (run,) = read_scalars(tmp_path).values()
    assert run["requests/seconds/max"].values.tolist() == [2]


async def test_clients_cannot_make_up_tags(tmp_path):
    async with serving(app := AsynclogMiddleware(ok, tmp_path)):
        for number in range(1500):
            await request(app, f"/{number}/<script>", f"\x1b[2J{number}" if number % 2 else "PUT")
    assert routes(tmp_path) == {"PUT unmatched", "OTHER unmatched"}
    assert totals(tmp_path) == {"seconds": 1500, "2xx": 1500}


async def test_a_method_that_a_route_refuses_takes_no_tags_of_its_own(tmp_path):
    refusing = scripted(START | {"status": 405}, END)
    async with serving(app := AsynclogMiddleware(refusing, tmp_path, route=lambda _: "/items")):
        await request(app, method="DELETE")
    assert routes(tmp_path) == {"DELETE unmatched"}


async def test_endless_routes_leave_room_for_the_handlers_tags(tmp_path):
    app = AsynclogMiddleware(ok, tmp_path, route=lambda scope: scope["path"])
    async with serving(app):
        with pytest.warns(AsynclogWarning, match="after the first 200"):
            for number in range(600):
                await request(app, f"/{number}")
        app.app = scripted(lambda scope: scope["state"]["metrics"].count("mine"), START, END)
        await request(app, "/0")
    found = counts(tmp_path)
    assert (found["routes/other/2xx"], found["routes/GET /0/2xx"], found["mine"]) == (400, 2, 1)


@pytest.mark.slow
async def test_every_outcome_of_200_routes_is_charted(tmp_path):
    async def inner(scope, receive, send):
        await scripted(START | {"status": scope.get("status")}, END)(scope, receive, send)

    app = AsynclogMiddleware(inner, tmp_path, route=lambda s: s["path"], histograms=False)
    async with serving(app):
        for status, number in itertools.product([200, 300, 400, 500], range(200)):
            await request(app, f"/{number}", status=status)
        app.app = scripted(lambda scope: scope["state"]["metrics"].count("mine"), START, END)
        await request(app, "/0")
    found = counts(tmp_path)
    assert [found[f"routes/GET /{number}/5xx"] for number in range(200)] == [1] * 200
    assert found["mine"] == 1


async def test_excluded_routes_are_not_counted(tmp_path):
    templates = {"/files/a": "/files/{rest}", "/items": "/items"}
    inner = scripted(lambda scope: scope["state"]["metrics"].count("mine"), START, END)
    exclude = iter(["/health", "/files/{rest:path}"])
    app = AsynclogMiddleware(
        inner, tmp_path, exclude=exclude, route=lambda scope: templates.get(scope["path"])
    )
    for _ in range(2):
        async with serving(app):
            for path in ("/health", "/files/a", "/items"):
                assert await request(app, path) == [START, END]
    assert routes(tmp_path) == {"GET /items"}
    assert (totals(tmp_path), counts(tmp_path)["mine"]) == ({"seconds": 2, "2xx": 2}, 6)


async def test_a_websocket_is_passed_through_and_not_counted(tmp_path):
    calls = []

    async def inner(scope, receive, send):
        if scope["type"] == "websocket":
            calls.append((receive, send))
            scope["state"]["metrics"].count("sockets")

    async with serving(app := AsynclogMiddleware(inner, tmp_path)):
        await app({"type": "websocket"}, "receive", "send")
    assert (calls, counts(tmp_path)) == ([("receive", "send")], {"sockets": 1})


async def test_an_app_keeps_its_own_state_named_metrics(tmp_path):
    state = {"metrics": "the app's"}
    inner = scripted(lambda scope: scope["asynclog.metrics"].count("mine"), START, END)
    async with serving(app := AsynclogMiddleware(inner, tmp_path)):
        await request(app, state=state)
    assert (state, counts(tmp_path)["mine"]) == ({"metrics": "the app's"}, 1)


# The lifespan.


async def with_lifespan(scope, receive, send):
    if scope["type"] != "lifespan":
        return await ok(scope, receive, send)
    for _ in range(2):
        await send({"type": (await receive())["type"] + ".complete"})


async def ignoring_lifespan(scope, receive, send):
    if scope["type"] == "http":
        await ok(scope, receive, send)


async def answering_everything(scope, receive, send):
    await receive()
    await send(START)
    await send(END)


async def only_starting(scope, receive, send):
    if scope["type"] != "lifespan":
        return await ok(scope, receive, send)
    await send({"type": (await receive())["type"] + ".complete"})


@pytest.mark.parametrize(
    "inner", [with_lifespan, ok, ignoring_lifespan, answering_everything, only_starting]
)
async def test_the_log_is_complete_before_the_server_hears_of_the_shutdown(inner, tmp_path):
    async with serving(app := AsynclogMiddleware(inner, tmp_path)):
        assert await request(app) == [START, END]
    assert totals(tmp_path) == {"seconds": 1, "2xx": 1}


@pytest.mark.parametrize("answers", [[], [{"type": "lifespan.startup.failed", "message": "no"}]])
async def test_the_apps_failure_to_start_reaches_the_server(answers, tmp_path):
    async def failing(scope, receive, send):
        await receive()
        for answer in answers:
            await send(answer)
        raise LookupError

    inbox, outbox, tasks = asyncio.Queue(), asyncio.Queue(), asyncio.all_tasks()
    inbox.put_nowait({"type": "lifespan.startup"})
    with pytest.raises(LookupError):
        await AsynclogMiddleware(failing, tmp_path)({"type": "lifespan"}, inbox.get, outbox.put)
    assert [outbox.get_nowait() for _ in range(outbox.qsize())] == answers
    assert asyncio.all_tasks() == tasks


def test_without_lifespan_events_the_loops_of_a_process_share_a_run(tmp_path):
    app, left_running = AsynclogMiddleware(ok, tmp_path), []

    async def serve():
        await asyncio.gather(*(request(app) for _ in range(5)))
        left_running.append(asyncio.create_task(request(app, send=lambda _: asyncio.Future())))
        await asyncio.sleep(0)

    asyncio.run(serve())
    asyncio.run(serve())
    assert totals(tmp_path) == {"seconds": 12, "2xx": 10, "disconnected": 2}
    assert len(read_scalars(tmp_path)) == 1


async def test_a_restart_with_the_same_host_and_pid_gets_a_new_run(tmp_path):
    app = AsynclogMiddleware(ok, tmp_path)
    for _ in range(3):
        async with serving(app):
            await request(app)
    runs = read_scalars(tmp_path)
    assert sorted(runs) == sorted(os.listdir(tmp_path)) and len(runs) == 3
    assert all(f"-{os.getpid()}-" in name for name in runs)


# Arguments, and failures of the logging.


async def test_options_reach_the_aggregator_and_the_writer(tmp_path):
    app = AsynclogMiddleware(
        ok,
        tmp_path,
        interval=0.01,
        max_file_bytes=200,
        stats=["max"],
        histograms=False,
        step=itertools.count(7).__next__,
    )
    async with serving(app):
        await request(app)
        await eventually(lambda: len(list(tmp_path.glob("*/*"))) > 2, "the files to rotate")
        await eventually(lambda: "requests/2xx" in counts(tmp_path), "the request, before the stop")
    (run,) = read_scalars(tmp_path).values()
    assert [tag for tag in run if "requests/seconds" in tag] == ["requests/seconds/max"]
    assert run["requests/5xx/count"].steps[0] == 7
    assert not list(read_values(tmp_path, kinds=["histogram"]))


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"intervall": 1}, TypeError, "'intervall'; the options are route"),
        ({"interval": 0}, InvalidValueError, "interval is 0"),
        ({"route": "/items"}, InvalidValueError, "route is '/items'"),
        ({"logdir": None}, InvalidValueError, "logdir is None"),
        ({"exclude": "/health"}, InvalidValueError, "exclude is '/health'; use a list"),
        ({"exclude": ["health"]}, InvalidValueError, "exclude has 'health'"),
        ({"system": "yes"}, InvalidValueError, "system is 'yes'"),
        ({"total": 7}, InvalidValueError, "total is 7"),
        ({"total": "memory://total"}, InvalidValueError, "total needs a local"),
        ({"total": "total", "step": int}, InvalidValueError, "leave out step="),
        ({"keep": "7d"}, InvalidValueError, "keep is '7d'"),
        ({"keep": timedelta(0)}, InvalidValueError, "keep is 0"),
        ({"keep": 60, "logdir": "memory://runs"}, InvalidValueError, "keep needs a local"),
        ({"logdir": ""}, InvalidValueError, "logdir is ''"),
    ],
)
async def test_a_wrong_argument_stops_the_start_by_name(arguments, error, cause, tmp_path):
    app = AsynclogMiddleware(ok, **{"logdir": tmp_path, **arguments})
    inbox, outbox = asyncio.Queue(), asyncio.Queue()
    inbox.put_nowait({"type": "lifespan.startup"})
    with pytest.raises(error, match=cause):
        await app({"type": "lifespan"}, inbox.get, outbox.put)
    answer = outbox.get_nowait()
    assert answer["type"] == "lifespan.startup.failed" and cause in answer["message"]


@pytest.mark.parametrize("route", [lambda scope: scope["absent"], lambda _: 7, lambda _: ["a"]])
async def test_a_failing_route_function_costs_only_the_routes_name(route, tmp_path, capsys):
    async with serving(app := AsynclogMiddleware(ok, tmp_path, route=route)):
        for _ in range(2):
            assert await request(app) == [START, END]  # although warnings are errors here
    assert counts(tmp_path)["routes/other/2xx"] == 2
    assert capsys.readouterr().err.count("AsynclogWarning") == 1


@pytest.mark.parametrize("warnings_are_errors", [False, True])
async def test_an_unusable_directory_fails_nothing(warnings_are_errors, tmp_path, capsys):
    (tmp_path / "file").touch()
    app = AsynclogMiddleware(ok, tmp_path / "file", close_timeout=0.05)
    with contextlib.nullcontext([]) if warnings_are_errors else pytest.warns() as caught:
        async with serving(app):
            said_at_start = capsys.readouterr().err + "".join(str(w.message) for w in caught)
            assert await request(app) == [START, END]
    assert "Not a directory" in said_at_start


async def test_the_log_catches_up_once_a_full_disk_has_room(tmp_path, monkeypatch):
    disk = FaultyDisk(monkeypatch)
    disk.fail()
    with pytest.warns(AsynclogWarning, match="No space") as caught:
        async with serving(app := AsynclogMiddleware(ok, tmp_path, interval=0.01)):
            assert await request(app) == [START, END]
            await eventually(lambda: len(caught), "the warning")
            assert await request(app) == [START, END]
            disk.repair()
    assert totals(tmp_path)["2xx"] == 2


async def test_stalled_storage_does_not_hold_up_the_start(tmp_path, monkeypatch):
    mkdir, resumed = Path.mkdir, threading.Event()
    monkeypatch.setattr(_worker_run, "_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(Path, "mkdir", lambda path, **how: resumed.wait() and mkdir(path, **how))
    try:
        async with serving(app := AsynclogMiddleware(ok, tmp_path)):
            assert await request(app) == [START, END]
            assert not os.listdir(tmp_path)
            resumed.set()
    finally:
        resumed.set()
    assert totals(tmp_path)["2xx"] == 1


def test_the_hints_resolve():
    assert typing.get_type_hints(AsynclogMiddleware.__init__)["app"] == asgi.App


async def test_the_workers_runs_merge_into_one(tmp_path):
    for requests in (3, 40):
        async with serving(app := AsynclogMiddleware(ok, tmp_path / "workers")):
            for _ in range(requests):
                await request(app)
    merge_runs(tmp_path / "workers", tmp_path / "total")
    assert list(read_scalars(tmp_path / "total")) == ["."]
    assert totals(tmp_path / "total") == {"seconds": 43, "2xx": 43}


async def test_max_files_bounds_a_workers_run(tmp_path):
    app = AsynclogMiddleware(ok, tmp_path, interval=0.01, max_file_bytes=1000, max_files=2)
    seen = set()

    def has_rotated_often():
        seen.update(tmp_path.glob("*/*tfevents*"))
        return len(seen) > 4

    async with serving(app):
        await request(app)
        await eventually(has_rotated_often)
        await request(app, method="PUT")
    assert len(list(tmp_path.glob("*/*tfevents*"))) == 2
    assert routes(tmp_path) == {"PUT unmatched"}
