"""Serve TensorBoard on 127.0.0.1 while examples/train.py trains. This is `make demo`."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator

import train

LOGDIR = "runs/demo"
STEPS = 1500


@contextlib.contextmanager
def tensorboard(port: str) -> Iterator[str]:
    """Run `asynclog view`, and give its address. Port `default` is 6006, or the next free one."""
    os.makedirs(LOGDIR, exist_ok=True)
    command = [sys.executable, "-m", "asynclog", "view", LOGDIR]
    command += [f"--port={port}", "--reload_interval=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            address = re.search(r"http://\S+", server.stdout.readline())
            if address is None:
                sys.exit("TensorBoard did not start")
            yield address[0]
        finally:
            server.terminate()


def check_that_it_shows(address: str, run: str) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"{address}data/plugin/scalars/scalars?run={run}&tag=loss/eval"
    for _ in range(300):
        with contextlib.suppress(urllib.error.HTTPError), opener.open(url, timeout=10) as response:
            points = json.load(response)
            (_, _, first), (_, step, last) = points[0], points[-1]
            if step == STEPS - 1:
                print(f"TensorBoard shows the loss going from {first:.3f} to {last:.3f}")
                if last > first / 4:
                    sys.exit("the model did not learn")
                return
        time.sleep(0.2)
    sys.exit("TensorBoard does not show the whole run")


def main(unattended: bool) -> None:
    run = time.strftime("spirals-%Y%m%d-%H%M%S")
    with tensorboard("0" if unattended else "default") as address:
        print(f"\nOpen {address} and press its reload button to follow the run.\n", flush=True)
        asyncio.run(train.main(f"{LOGDIR}/{run}", STEPS, pause=0 if unattended else 0.04))
        if unattended:
            check_that_it_shows(address, run)
        else:
            print(f"\nTensorBoard is still at {address}. Press Ctrl-C to stop it.", flush=True)
            threading.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unattended", action="store_true", help="check the result, then exit")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that TensorBoard stops too
    with contextlib.suppress(KeyboardInterrupt):
        main(parser.parse_args().unattended)
