import argparse
import collections
import dataclasses
import enum
from fractions import Fraction
from pathlib import PurePosixPath

import numpy as np
import pytest

from asynclog import AsynclogWarning


class Optimizer(enum.IntEnum):
    ADAM = 1


@dataclasses.dataclass
class Model:
    width: int = 64
    head: object = collections.namedtuple("Head", "classes")(10)


class Plain:
    def __init__(self):
        self.lr, self._cache = 0.5, {}


class Exporting:
    def to_dict(self):
        return {"depth": 2}


def test_nested_configs_are_flattened(log):
    config = argparse.Namespace(model=Model(), data={"split": {0: "train"}}, other=Exporting())
    log.writer.write_hparams(config)
    assert log.value() == {
        "model/width": 64,
        "model/head/classes": 10,
        "data/split/0": "train",
        "other/depth": 2,
    }


def test_a_plain_object_gives_its_public_attributes(log):
    log.writer.write_hparams(Plain())
    assert log.value() == {"lr": 0.5}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, True),
        (np.bool_(False), False),
        (np.int64(3), 3),
        (np.float32(0.1), 0.1),
        (np.array([2.5]), 2.5),
        (Fraction(1, 4), 0.25),
        (2**63 + 1, 2**63 + 1),
        (float("nan"), np.nan),
        (-np.inf, -np.inf),
        (None, None),
        ("", ""),
        (np.str_("adam"), "adam"),
        ("\udc80", r"\udc80"),
        (PurePosixPath("/data/set"), "/data/set"),
        (Optimizer.ADAM, "ADAM"),
        ((0.9, np.float32(0.999)), [0.9, 0.999]),
        ({"b", "a", "c"}, "[a, b, c]"),
        (np.arange(3), [0, 1, 2]),
        (np.zeros((100, 100)), "array of shape (100, 100)"),
        (np.dtype("float16"), "float16"),
        (np.float32, "float32"),
        ({}, "{}"),
        (Model, "Model"),
        (Plain(), "Plain"),
        (sorted, "sorted"),
    ],
)
def test_none_numbers_and_lists_are_kept_and_the_rest_is_text(log, value, expected):
    log.writer.write_hparams({"key": value})
    assert repr(log.value()["key"]) == repr(expected)


def test_a_second_different_config_warns(log):
    log.writer.write_hparams({"lr": 1})
    log.writer.write_hparams({"lr": 1})
    with pytest.warns(AsynclogWarning, match="only a run's first hparams"):
        log.writer.write_hparams({"lr": 2})


def test_an_empty_config_does_not_take_the_place_of_a_later_one(log):
    with pytest.warns(AsynclogWarning, match="empty config"):
        log.writer.write_hparams({})
    log.writer.write_hparams({"lr": 1})
    assert log.value() == {"lr": 1}


def test_a_bad_config_is_refused(log):
    cycle = {}
    cycle["self"] = cycle
    log.refuses("holds itself", "write_hparams", cycle)
    log.refuses("two keys give the hparam 'a/b'", "write_hparams", {"a/b": 1, "a": {"b": 2}})
    log.refuses("hparams are a mapping", "write_hparams", [1])
