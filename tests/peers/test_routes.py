"""The route templates that the middleware finds in real FastAPI and Starlette apps."""

import contextlib

import pytest
from fastapi import APIRouter, FastAPI, Request, WebSocket
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Host, Mount, Route
from starlette.testclient import TestClient

from asynclog import AsynclogWarning, read_scalars
from asynclog.integrations.asgi import AsynclogMiddleware
from tests.integrations.asgi_calls import counts


def handler():
    return {}


def page(request):
    return PlainTextResponse("")


def fastapi_app():
    app, inner, router = FastAPI(), FastAPI(), APIRouter(prefix="/items")
    for path in "/", "/users/{name}", "/files/{rest:path}":
        app.get(path)(handler)
        inner.get(path)(handler)
    router.get("/{item_id:int}")(handler)
    plain = APIRouter()
    plain.add_route("/plain/{org2:int}", page)
    app.include_router(plain, prefix="/orgs/{org}")
    for prefix in "/v1", "/v2", "/orgs/{org}":
        app.include_router(router, prefix=prefix)
    inner.include_router(router, prefix="/deep")
    app.mount("/sub", inner)
    app.mount("/tenants/{tenant}", inner)
    app.mount("/build{number}", inner)
    app.mount("/static", PlainTextResponse(""))
    app.mount("/users/{id}", Starlette(routes=[Route("/posts/{id}", page)]))
    app.mount("/zip/{name}", GZipMiddleware(inner))
    return app


def starlette_app():
    routes = [Route("/users/{name}", page)]
    more = [Mount("/sub", routes=routes), Mount("/static", PlainTextResponse(""))]
    return Starlette(routes=[*routes, *more, Host("testserver", Starlette(routes=[]))])


def charted_route(app, logdir, path, **options):
    with TestClient(AsynclogMiddleware(app, logdir), follow_redirects=False, **options) as client:
        client.get(options.get("root_path", "") + path)
    (tag,) = [tag for tag in counts(logdir) if tag.startswith("routes/") and "seconds" in tag]
    return tag.removeprefix("routes/GET ").removesuffix("/seconds")


SHARED = {
    "/users/ann": "/users/{name}",
    "/users/users": "/users/{name}",
    "/sub/users/ann": "/sub/users/{name}",
    "/sub/made/up": "/sub/{path}",
    "/static/a/b.css": "/static/{path}",
    "/made/up": "unmatched",
}
FASTAPI = SHARED | {
    "/": "/",
    "/docs": "/docs",
    "/v1/items/7/": "unmatched",  # a redirect
    "/files/a/b/c": "/files/{rest}",
    "/v1/items/007": "/v1/items/{item_id}",
    "/v2/items/7": "/v2/items/{item_id}",
    "/orgs/orgs/items/7": "/orgs/{org}/items/{item_id}",
    "/sub/": "/sub/",
    "/sub/files/a/b": "/sub/files/{rest}",
    "/sub/deep/items/7": "/sub/deep/items/{item_id}",
    "/tenants/t9/users/t9": "/tenants/{tenant}/users/{name}",
    "/tenants/t9/made/up": "/tenants/{tenant}/{path}",
    "/build42/users/ann": "/build{number}/users/{name}",
    "/users/ann@example.org/posts/7": "/users/{id}/posts/{id}",
    "/users/ann@example.org/made/up": "/users/{id}/{path}",
    "/users/users/posts/users": "/users/{id}/posts/{id}",
    "/zip/ann@example.org/users/bob": "/zip/{name}/users/{name}",
    "/orgs/ann@example.org/plain/007": "/orgs/{org}/plain/{org2}",
}


def copying(app):
    async def middleware(scope, receive, send):
        await app(dict(scope), receive, send)

    return middleware


@pytest.mark.parametrize("copies_scope", [False, True])
@pytest.mark.parametrize("root_path", ["", "/behind/proxy"])
@pytest.mark.parametrize(("make_app", "cases"), [(fastapi_app, FASTAPI), (starlette_app, SHARED)])
def test_the_template_has_its_prefixes_and_none_of_the_clients_text(
    make_app, cases, root_path, copies_scope, tmp_path
):
    app = make_app()
    if copies_scope:
        app.add_middleware(copying)
    found = {
        path: charted_route(app, tmp_path / str(number), path, root_path=root_path)
        for number, path in enumerate(cases)
    }
    assert found == cases


def test_the_apps_own_lifespan_state_and_websockets_still_work(tmp_path):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        yield {"greeting": "hello"}

    app = FastAPI(lifespan=lifespan)
    app.add_middleware(AsynclogMiddleware, logdir=tmp_path)

    @app.websocket("/socket")
    async def greet(socket: WebSocket):
        socket.state.metrics.count("greetings")
        await socket.accept()
        await socket.send_text(socket.state.greeting)
        await socket.close()

    with TestClient(app) as client, client.websocket_connect("/socket") as socket:
        assert socket.receive_text() == "hello"
    assert counts(tmp_path) == {"greetings": 1}


def test_routes_that_cannot_be_seen_are_a_warning_that_names_the_cure(tmp_path):
    with pytest.warns(AsynclogWarning, match="copies the scope, put AsynclogMiddleware inside"):
        assert charted_route(copying(fastapi_app()), tmp_path / "a", "/users/ann") == "unmatched"
    app = fastapi_app()
    app.add_middleware(AsynclogMiddleware, logdir=tmp_path / "b")
    with TestClient(copying(app)) as client:
        client.get("/users/ann")
    assert counts(tmp_path / "b")["routes/GET /users/{name}/2xx"] == 1


def test_routes_that_come_late_or_are_hidden_give_away_no_value(tmp_path):
    async def opaque(scope, receive, send):
        await inner(scope, receive, send)

    app, inner = FastAPI(), Starlette(routes=[Route("/posts/{id}", page)])
    app.mount("/users/{id}", opaque)
    app.add_middleware(AsynclogMiddleware, logdir=tmp_path, exclude=["/made/up"])
    with TestClient(app) as client:
        client.get("/made/up")
        app.get("/late/{name}")(handler)
        client.get("/late/ann")
        client.get("/users/ann/posts/7")
    assert {tag for tag in counts(tmp_path) if "xx" in tag} == {
        "requests/2xx",
        "routes/GET /late/{name}/2xx",
        "routes/GET /.../posts/{id}/2xx",
    }


def answer_400(request, error):
    return PlainTextResponse("no", 400)


async def answer_400_async(request, error):
    return answer_400(request, error)


@pytest.mark.parametrize("has_lifespan", [False, True])
@pytest.mark.parametrize("catch_all", [answer_400, answer_400_async])
def test_a_catch_all_handlers_status_counts(catch_all, has_lifespan, tmp_path):
    app = FastAPI(exception_handlers={Exception: catch_all})
    app.add_middleware(AsynclogMiddleware, logdir=tmp_path)
    app.get("/fail")(lambda: 1 / 0)
    client = TestClient(app, raise_server_exceptions=False)
    with client if has_lifespan else contextlib.nullcontext():
        answers = [client.get("/fail") for _ in range(3)]
    assert {(answer.status_code, answer.text) for answer in answers} == {(400, "no")}
    found = {tag: count for tag, count in counts(tmp_path).items() if tag.startswith("requests")}
    assert found == {"requests/seconds": 3, "requests/4xx": 3, "requests/exceptions": 3}
    assert len(read_scalars(tmp_path)) == 1


def test_an_exception_that_never_reaches_the_catch_all_handler_counts_once(tmp_path):
    app = FastAPI(exception_handlers={Exception: answer_400})
    app.add_middleware(AsynclogMiddleware, logdir=tmp_path)
    app.get("/fail")(lambda: 1 / 0)

    @app.middleware("http")
    async def catch(request, call_next):
        with contextlib.suppress(ZeroDivisionError):
            return await call_next(request)
        return PlainTextResponse("", 503)

    with TestClient(app) as client:
        assert client.get("/fail").status_code == 503
    found = {tag: count for tag, count in counts(tmp_path).items() if tag.startswith("requests")}
    assert found == {"requests/seconds": 1, "requests/5xx": 1, "requests/exceptions": 1}


def test_handlers_can_use_every_gathering_method(tmp_path):
    app = FastAPI()
    app.add_middleware(AsynclogMiddleware, logdir=tmp_path)

    @app.get("/")
    def gather(request: Request):
        request.state.metrics.sample("rows", {"name": "ann"})
        request.state.metrics.observe("size", 3, weight=2)

    with TestClient(app) as client:
        assert client.get("/").status_code == 200
    assert counts(tmp_path)["size"] == 1
