"""`asynclog view` in a process of its own."""

import os
import re
import signal
import subprocess
import sys

from tests.support.tensorboard import TensorBoard


class Viewer(TensorBoard):
    """Use as `with Viewer(logdir) as board`, and ask it as any other TensorBoard."""

    loader = "chosen"

    def __init__(self, logdir, *flags, ulimit=None):
        self._command = [sys.executable, "-m", "asynclog", "view", logdir, *flags]
        self._command += ["--port=0", "--reload_interval=1"]
        if ulimit:
            self._command[:0] = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh"]

    def __enter__(self):
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        address = re.search(r"http://127\.0\.0\.1:\d+", self.process.stdout.readline())
        assert address, "it printed no address"
        self.url = address[0]
        return self

    def __exit__(self, *_):
        with self.process:
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)
