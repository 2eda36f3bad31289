"""`runs` and `reduce` on large sweeps, beside `read_scalars` and tensorboard-reducer.

    python -m benchmarks.sweeps [--reducer]

A trial has 20 tags of 1,000 steps, an event for each value. Each case runs once, in a process of
its own, with the files in the page cache. Imports are not timed; printing the table is.
`--reducer` compares with tensorboard-reducer on a tenth of the sweep instead, which takes minutes.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import asynclog
from benchmarks.report import duration, print_table

TRIALS, TAGS, STEPS = 2000, 20, 1000
SEEDS = 10  # so many trials have curves of their own. The others link to these files.

# A module to import first, and a statement.
CASES = {
    "read_scalars": ("asynclog._reading", "asynclog.read_scalars(sweep)"),
    "runs": ("asynclog._commands.runs", "assert main(['runs', sweep]) == 0"),
    "reduce": ("asynclog._commands.reduce", "assert main(['reduce', sweep, out]) == 0"),
    "tensorboard-reducer": (
        "torch.utils.tensorboard, tensorboard_reducer as tbr",
        "events = tbr.load_tb_events([entry.path for entry in os.scandir(sweep)]);"
        "tbr.write_tb_events(tbr.reduce_events(events, ['mean', 'std', 'min', 'max']), out)",
    ),
}

PROGRAM = """
import json, os, sys, time
import asynclog, {module}
from asynclog._commands import main

sweep, out = sys.argv[1:]
start, cpu_start = time.perf_counter(), time.process_time()
{statement}
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
# `ru_maxrss` would include the benchmark's own process, as a child inherits it.
peak = next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line)
print(json.dumps([seconds, cpu, int(peak) * 1024]))
"""


def write_curves(folder: Path, seed: int, is_aligned: bool) -> Path:
    """Without alignment, the steps are the ends of episodes of random length."""
    rng = np.random.default_rng(seed)
    steps = np.arange(STEPS) if is_aligned else rng.integers(10, 500, STEPS).cumsum()
    with asynclog.EventWriter(folder, auto_flush=False) as writer:
        for step, row in zip(steps.tolist(), rng.normal(size=(STEPS, TAGS)).tolist(), strict=True):
            for tag, value in enumerate(row):
                writer.write_scalar(f"train/metric_{tag}", step, value)
    (path,) = folder.glob("*tfevents*")
    return path


def write_hparams(folder: Path, seed: int) -> Path:
    with asynclog.EventWriter(folder) as writer:
        writer.write_hparams({"lr": 10.0 ** -(seed % 4), "seed": seed, "optimizer": "adam"})
    (path,) = folder.glob("*tfevents*")
    return path


def write_seeds(root: Path, is_aligned: bool) -> list[Path]:
    """One file for each seed, with its hparams and then its curves."""
    files = []
    for seed in range(SEEDS):
        hparams = write_hparams(root / f"hparams{seed}", seed)
        curves = write_curves(root / f"curves{seed}", seed, is_aligned)
        curves.write_bytes(hparams.read_bytes() + curves.read_bytes())
        files.append(curves)
    return files


def link_sweep(sweep: Path, files: list[Path], trials: int) -> Path:
    for number in range(trials):
        folder = sweep / f"trial{number:04}"
        folder.mkdir(parents=True)
        os.link(files[number % SEEDS], folder / files[number % SEEDS].name)
    return sweep


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure(case: str, sweep: Path) -> Cost:
    module, statement = CASES[case]
    program = PROGRAM.format(module=module, statement=statement)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", program, str(sweep), f"{folder}/out"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{case} failed:\n{done.stderr}")
    return Cost(*json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    cases = list(CASES)[:-1]
    plan = [("shared", TRIALS // 10), ("shared", TRIALS), ("unaligned", TRIALS // 10)]
    if "--reducer" in sys.argv:
        cases, plan = list(CASES), plan[:1]
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        seeds = {steps: write_seeds(root / steps, steps == "shared") for steps in dict(plan)}
        for steps, trials in plan:
            sweep = link_sweep(root / f"{steps}{trials}", seeds[steps], trials)
            costs = {case: measure(case, sweep) for case in cases}
            for case, cost in costs.items():
                times = duration(cost.seconds), duration(cost.cpu_seconds)
                bases = costs["read_scalars"], costs["reduce"]
                ratios = (f"{cost.seconds / base.seconds:.2f}" for base in bases)
                rows.append([f"{trials:,}", steps, case, *times, *ratios, cost.peak_bytes >> 20])
    columns = ["Trials", "Steps", "Case", "Time", "CPU", "/ `read_scalars`", "/ `reduce`", "MiB"]
    print_table(f"Sweeps of {TAGS} tags and {STEPS:,} steps", columns, rows)


if __name__ == "__main__":
    main()
