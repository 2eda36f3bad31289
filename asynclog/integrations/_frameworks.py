"""What the adapters of training frameworks share."""

from __future__ import annotations

import contextlib
import importlib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from asynclog._io.keys import guarded

# requirements/lowest-frameworks.txt pins these, and CI tests them.
LOWEST_VERSIONS = {
    "accelerate": (1, 8),
    "lightning": (2, 2),
    "pytorch_lightning": (2, 2),
    "stable_baselines3": (2, 5),
    "transformers": (4, 57),
}


@contextlib.contextmanager
def requiring(adapter: str, package: str) -> Iterator[None]:
    """Surround the imports from a package. If it is missing or too old, say who needs it."""
    distribution = package.replace("_", "-")
    try:
        version = getattr(importlib.import_module(package), "__version__", "")
    except ModuleNotFoundError as error:
        if error.name != package:  # the package is there, and its own error says more
            raise
        raise ModuleNotFoundError(
            f"{adapter} needs {distribution}: pip install {distribution}", name=package
        ) from error
    lowest = LOWEST_VERSIONS.get(package, ())
    found = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if found and found < lowest:
        wanted = ".".join(map(str, lowest))
        raise ImportError(
            f"{adapter} needs {distribution} {wanted} or later, and {version} is installed: "
            f"pip install --upgrade {distribution}",
            name=package,
        )
    yield


def with_guarded_urls(state: Mapping[str, Any]) -> dict[str, Any]:
    """An adapter's state for a pickle. Its base class keeps the log directory as it was given."""
    return {
        name: guarded(value) if isinstance(value, str | PurePath) else value
        for name, value in state.items()
    }


def is_one_number(value: Any) -> bool:
    """Whether it is a number of any library, or an array that holds one."""
    if hasattr(value, "shape"):
        return math.prod(value.shape) == 1
    return hasattr(value, "__float__")


def without_placeholders(metrics: Mapping[str, Any], logged: Collection[str]) -> dict[str, Any]:
    """Of the metrics that come with hparams, those that are results.

    Frameworks have their users name the HParams table's columns in advance, with a dummy value.
    That is a 0, a -1 or a number that is not finite, given before anything has been `logged`, or
    for a tag that has a curve.
    """
    return {
        tag: value
        for tag, value in metrics.items()
        if not (_is_dummy(value) and (tag in logged or not logged))
    }


def _is_dummy(value: Any) -> bool:
    if not is_one_number(value):
        return False
    number = value.item() if hasattr(value, "item") else value
    return number in (0, -1) or not math.isfinite(number)
