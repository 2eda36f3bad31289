"""Small programs in real processes."""

import subprocess
import sys
import textwrap

PRELUDE = """
import asyncio, os, sys
from asynclog import *
logdir = sys.argv[1]
"""


def start(folder, source, logdir, **options):
    script = folder / "program.py"
    script.write_text(PRELUDE + textwrap.dedent(source))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, script, logdir], text=True, **pipes, **options)


def run(folder, source, logdir, status=0):
    """The program's output and its errors."""
    with start(folder, source, logdir) as process:
        try:
            output, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return output, errors
