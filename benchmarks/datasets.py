"""RecordIO, IDX and TFRecord beside mxnet, NumPy and TensorFlow.

Each comparison runs in the peer's environment, on the same files, in the page cache unless noted.
"""

from __future__ import annotations

import json
import subprocess
import tempfile
from typing import Any

from benchmarks.report import duration, print_table
from tests.support.environments import ROOT, python_of

INDEX_KEYS = 2_000_000


def measure(environment: str, *arguments: object) -> Any:
    command = [python_of(environment), "-m", "benchmarks.datasets_cases", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
    return json.loads(result.stdout)


def compare(title: str, peer: str, environment: str, case: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        times = measure(environment, case, directory)
    rows = [
        (task, duration(ours), duration(theirs), f"{theirs / ours:.2f}x")
        for task, (ours, theirs) in times.items()
    ]
    print_table(title, ["Task", "asynclog", peer, "Speed-up"], rows)


def compare_indexes() -> None:
    rows = []
    for order in ("in order", "shuffled", "sparse"):
        with tempfile.TemporaryDirectory() as directory:
            measure("mxnet", "write_index", directory, order, INDEX_KEYS)
            (our_time, our_peak), (their_time, their_peak) = (
                measure("mxnet", "open_index", directory, library)
                for library in ("asynclog", "mxnet")
            )
        times = duration(our_time), duration(their_time), f"{their_time / our_time:.1f}x"
        peaks = f"{our_peak / 1e6:.0f} MB", f"{their_peak / 1e6:.0f} MB"
        rows.append((order, *times, *peaks, f"{our_peak / their_peak:.0%}"))
    columns = ["Keys", "asynclog", "mxnet", "Speed-up", "asynclog peak", "mxnet peak", "Share"]
    print_table(f"Opening a RecordIO index of {INDEX_KEYS:,} keys", columns, rows)


def main() -> None:
    compare("RecordIO, per record of 4 KB", "mxnet", "mxnet", "recordio")
    compare_indexes()
    compare("IDX, per file of 47 MB", "NumPy", "peers", "idx")
    compare("TFRecord, per record of 4 KB, with checksums", "TensorFlow", "tensorflow", "tfrecord")


if __name__ == "__main__":
    main()
