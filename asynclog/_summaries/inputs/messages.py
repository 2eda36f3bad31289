"""Protobuf messages of TensorBoard, tensorboardX or TensorFlow as our own."""

from __future__ import annotations

from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from asynclog._summaries.draft import invalid
from asynclog.errors import InvalidValueError

Ours = TypeVar("Ours", bound=Message)


def is_message(value: object) -> bool:
    return hasattr(value, "SerializeToString")


def as_message(kind: type[Ours], message: Any, tag: str | None = None) -> Ours:
    """A copy of `message`, which is any library's message of the same name."""
    name = kind.DESCRIPTOR.name
    found = message.DESCRIPTOR.name if hasattr(message, "DESCRIPTOR") else name
    problem = f"expected a protobuf {name}, got a {type(message).__name__}"
    if is_message(message) and found == name:
        try:
            return kind.FromString(message.SerializeToString())
        except (DecodeError, ValueError) as error:
            problem = f"the {name} is not usable: {error}"
    raise InvalidValueError(problem) if tag is None else invalid(tag, problem)
