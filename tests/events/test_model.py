"""Seeded histories, compared between a few lines of rules, our readers and a real TensorBoard."""

import contextlib
import itertools
import os
import random
import warnings

import pytest

from asynclog import AsynclogWarning, EventWriter, read_scalars, read_values
from tests.support.tensorboard import LOADERS, TensorBoard

STRIDES = {"loss": 1, "accuracy": 1, "return": 1000, "weights": 1}  # `weights` is a histogram
ATTEMPTS = 4


class Rules:
    """What a run shows: for each run and tag, the value at each step."""

    def __init__(self):
        self.shown = {".": {}}
        self.start()

    def start(self):
        self.repeats = {}  # for each tag of this writer, the latest steps in a row that it had

    def write(self, tag, step, value):
        curve = self.shown["."].get(tag, {})
        if not self.repeats and len(curve) > 1 and step <= min(curve):
            self.shown[f"previous-{len(self.shown)}"] = self.shown["."]
            self.shown["."], curve = {}, {}
        row = self.repeats.get(tag)
        cuts = row is None
        if cuts or step not in curve:
            row = []
        elif row and step == min((s for s in curve if s > row[-1]), default=None):
            row = [*row, step]
        elif not row or step != row[-1]:
            row = [step]
        if len(row) == 3:
            cuts, row = True, []
        self.repeats[tag] = row
        kept = {s: v for s, v in curve.items() if s < step or not cuts}
        self.shown["."][tag] = dict(sorted((kept | {step: value}).items()))


class History:
    """One run's random life. Each `attempt` is a writer."""

    def __init__(self, run, seed):
        self.run, self.rules, self.rng = run, Rules(), random.Random(seed)
        self.values = itertools.count(1)
        self.logged = []

    def attempt(self):
        rng, loss = self.rng, self.rules.shown["."].get("loss")
        self.is_first_attempt = not loss
        is_resume = loss and rng.random() < 0.7
        position = rng.randint(min(loss) + 1, max(loss) + 2) if is_resume else 0
        settings = {"max_file_bytes": rng.choice([None, 600]), "auto_flush": rng.random() < 0.5}
        self.rules.start()
        with warnings.catch_warnings(), EventWriter(self.run, **settings) as self.writer:
            warnings.filterwarnings("ignore", ".*(went back|starts again)", AsynclogWarning)
            for start in (position, position + 1):
                self.write(list(STRIDES), start)
            position = self.wander(position + 1)
            self.write(["loss"], position + 40)
            self.write(["loss"], position + 39)
        if rng.random() < 0.5:  # a kill, while the last insertion was being written
            os.truncate(self.writer.path, self.writer.path.stat().st_size - rng.randint(1, 40))
            self.logged.append(self.logged[-1])  # the next writer stores that late event again
            self.rules.start()
            with EventWriter(self.run) as self.writer:
                self.writer.write_text("restarted", 0, "after a kill")

    def wander(self, position):
        rng, highest = self.rng, position
        for _ in range(rng.randint(3, 25)):
            tags = rng.sample(list(STRIDES), rng.randint(1, 4))
            move = rng.choices(["on", "late", "rollback"], [6, 3, 1])[0]
            if move == "on":
                position += rng.randint(1, 3)
                self.write(tags, position)
            elif move == "late":
                self.write(tags, max(position - rng.randint(1, 6), 1))
            else:
                steps = [step for step in self.rules.shown["."]["loss"] if step > 0]
                for position in steps[-rng.randint(3, 8) :][:3]:
                    self.write(list(STRIDES), position)
            highest = max(highest, position)
        return max(highest, *self.rules.shown["."]["loss"])

    def write(self, tags, position):
        """`loss` and `accuracy` share an event."""
        values = {tag: next(self.values) for tag in tags}
        for tag in tags:
            # Repeating the last step of a first attempt writes no bracket, so the loaders differ.
            last = max(self.rules.shown["."].get(tag, ()), default=None)
            if position * STRIDES[tag] == last and self.is_first_attempt:
                del values[tag]
        shared = {tag: values[tag] for tag in ("loss", "accuracy") if tag in values}
        self.writer.write_scalars(position, shared)
        if "return" in values:
            self.writer.write_scalar("return", 1000 * position, values["return"])
        if "weights" in values:
            self.writer.write_histogram("weights", position, [0] * values["weights"])
        for tag in STRIDES:
            if tag in values:
                self.rules.write(tag, position * STRIDES[tag], values[tag])
                self.logged.append(values[tag])

    def curves(self):
        for name, curves in self.rules.shown.items():
            for tag, curve in curves.items():
                yield os.path.normpath(f"{self.run.name}/{name}"), tag, list(curve.items())


def number_in(value):
    return value.value.counts.sum() if value.tag == "weights" else value.value


def check_readers(history):
    as_logged = read_values(history.run, kinds=["scalar", "histogram"])
    assert sorted(map(number_in, as_logged)) == sorted(history.logged)
    expected = {(run, tag): points for run, tag, points in history.curves()}
    by_value, by_column = {}, {}
    for value in read_values(history.run, kinds=["scalar", "histogram"], as_written=False):
        run = os.path.normpath(f"{history.run.name}/{value.run}")
        by_value.setdefault((run, value.tag), []).append((value.step, number_in(value)))
    for name, curves in read_scalars(history.run).items():
        for tag, series in curves.items():
            points = zip(series.steps.tolist(), series.values.tolist(), strict=True)
            by_column[os.path.normpath(f"{history.run.name}/{name}"), tag] = list(points)
    assert by_value == expected
    assert by_column == {key: points for key, points in expected.items() if key[1] != "weights"}


def check_board(board, history):
    for run, tag, points in history.curves():
        if tag != "weights":
            board.expect_scalars(run, tag, points)
        elif len(points) <= 51:  # the most that this route gives

            def is_right(rows, points=points):
                return [(step, sum(n for *_, n in bins)) for _, step, bins in rows] == points

            board.json("histograms/histograms", is_right, run=run, tag=tag)


@pytest.mark.slow
def test_our_readers_show_what_the_rules_say(tmp_path):
    for seed in range(6):
        history = History(tmp_path / str(seed), seed)
        for _ in range(ATTEMPTS):
            history.attempt()
            check_readers(history)


@pytest.mark.slow
def test_both_loaders_show_what_the_rules_say_live_and_freshly_started(tmp_path):
    histories = [History(tmp_path / str(seed), seed) for seed in range(6, 12)]
    with contextlib.ExitStack() as stack:
        boards = [stack.enter_context(TensorBoard(tmp_path, loader)) for loader in LOADERS]
        for _ in range(ATTEMPTS):
            for history in histories:
                history.attempt()
            for board, history in itertools.product(boards, histories):
                check_board(board, history)
    for loader in LOADERS:
        with TensorBoard(tmp_path, loader) as board:
            for history in histories:
                check_board(board, history)
    assert any("previous-2" in history.rules.shown for history in histories)
