"""The route templates that the middleware finds in real FastAPI and Starlette apps."""

import contextlib

import pytest
from fastapi import APIRouter, FastAPI, WebSocket
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Host, Mount, Route
from starlette.testclient import TestClient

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
    for prefix in "/v1", "/v2", "/orgs/{org}":
        app.include_router(router, prefix=prefix)
    inner.include_router(router, prefix="/deep")
    app.mount("/sub", inner)
    app.mount("/tenants/{tenant}", inner)
    app.mount("/build{number}", inner)
    app.mount("/static", PlainTextResponse(""))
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
    "/users/ann/": "unmatched",  # a redirect
    "/files/a/b/c": "/files/{rest}",
    "/v1/items/007": "/v1/items/{item_id}",
    "/v2/items/7": "/v2/items/{item_id}",
    "/orgs/orgs/items/7": "/orgs/{org}/items/{item_id}",
    "/sub/": "/sub/",
    "/sub/files/a/b": "/sub/files/{rest}",
    "/sub/deep/items/7": "/sub/deep/items/{item_id}",
    "/tenants/t9/users/t9": "/tenants/{tenant}/users/{name}",
    "/tenants/t9/made/up": "/tenants/{tenant}/{path}",
    "/build42/users/ann": "/.../users/{name}",
}


@pytest.mark.parametrize("root_path", ["", "/behind/proxy"])
@pytest.mark.parametrize(("make_app", "cases"), [(fastapi_app, FASTAPI), (starlette_app, SHARED)])
def test_the_template_has_its_prefixes_and_none_of_the_clients_text(
    make_app, cases, root_path, tmp_path
):
    app = make_app()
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
