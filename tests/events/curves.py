"""Writes one attempt at a run, and says what the run shows."""

from pathlib import Path

from asynclog import EventWriter, read_scalars


def attempt(run, steps, value=1, *, tag="x", hparams=None, **settings):
    with EventWriter(run, **settings) as writer:
        if hparams:
            writer.write_hparams(hparams)
        for step in steps:
            writer.write_scalar(tag, step, value)


def curve(run, tag="x"):
    series = read_scalars(run)["."][tag]
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def shown(run, tag="x"):
    return [step for step, _ in curve(run, tag)]


def sub_runs(run):
    return sorted(path.name for path in Path(run).iterdir() if path.is_dir())


def size_of(run):
    return sum(file.stat().st_size for file in Path(run).glob("*tfevents*"))
