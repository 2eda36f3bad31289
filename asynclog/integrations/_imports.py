"""The error for an adapter whose framework is not installed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def requiring(adapter: str, *packages: str) -> Iterator[None]:
    """If the block's imports miss one of `packages`, say who needs it and how to get it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in packages:  # the framework is there, and its own error says more
            raise
        distribution = package.replace("_", "-")
        raise ModuleNotFoundError(
            f"{adapter} needs {distribution}: pip install {distribution}", name=package
        ) from error
