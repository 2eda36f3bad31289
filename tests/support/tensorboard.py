"""A real TensorBoard on loopback."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from tests.support.environments import python_of
from tests.support.waiting import until

LOADERS = ["rust", "python"]
_PLUGINS = ["scalars", "histograms", "images", "audio", "text", "mesh", "pr_curves"]
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class TensorBoard:
    """Use as `with TensorBoard(logdir, "rust") as board`. Checksums are on, and sampling off."""

    def __init__(self, logdir, loader, *, env=None, sampling=False):
        python = sys.executable if importlib.util.find_spec("tensorboard") else python_of("dev")
        self.loader = loader
        self._command = [
            *(python, "-m", "tensorboard.main", f"--logdir={logdir}"),
            *("--host=127.0.0.1", "--port=0", "--reload_interval=1"),
            f"--load_fast={str(loader == 'rust').lower()}",
            "--extra_data_server_flags=--checksum",
        ]
        if not sampling:
            samples = ",".join(f"{name}=99999" for name in _PLUGINS)
            self._command.append(f"--samples_per_plugin={samples}")
        self._env = env

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            self._log = Path(folder, "log")
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    self._command, stdout=log, stderr=log, env=self._env, start_new_session=True
                )
            stack.callback(self._stop)
            self.url = until(self._announced_url, "TensorBoard to start")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _announced_url(self):
        output = self._log.read_text()
        assert self._process.poll() is None, output
        found = re.search(r"at (http://127\.0\.0\.1:\d+)/", output)
        return found and found[1]

    def fetch(self, route, **query):
        """The bytes of `/data/plugin/<route>`, or None while TensorBoard has no such data."""
        url = f"{self.url}/data/plugin/{route}"
        if query:
            url += "?" + urllib.parse.urlencode(query)
        try:
            with _NO_PROXY.open(url, timeout=30) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            error.close()
            return None

    def json(self, route, ready=bool, **query):
        """The route's JSON, once `ready` accepts it."""
        answer = None

        def poll():
            nonlocal answer
            body = self.fetch(route, **query)
            answer = None if body is None else json.loads(body)
            return answer is not None and ready(answer)

        try:
            until(poll, f"{route} {query} on the {self.loader} loader")
        except AssertionError as error:
            raise AssertionError(f"{error}; last answer: {str(answer)[:2000]}") from None
        return answer

    def expect_scalars(self, run, tag, expected):
        """Wait until the chart holds exactly these (step, value) points."""
        self.json(
            "scalars/scalars",
            lambda rows: [(step, value) for _, step, value in rows] == list(expected),
            run=run,
            tag=tag,
        )
