"""A user's text as the name of one folder."""

from __future__ import annotations

import hashlib
import os
import re

_MAX_BYTES = 200  # file systems allow 255
_MAX_PORTABLE_BYTES = 100  # a run and a tag together stay within a Windows path
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f/\\\ud800-\udfff]"
    r"|^\.(?=\.?\Z)"
    r"|\?|:(?=:)"  # these end the path of a URL
    r"|t(?=fevents)"  # TensorBoard would take the folder for an event file
    + (r'|[<>:"|*]|[. ]\Z' if os.name == "nt" else "")
)


def folder_name(text: str) -> str:
    """The text itself where that is safe, and otherwise with percent escapes."""
    name = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02x}", text)
    if os.name == "nt":
        name = _unlike_a_device(name)
    if len(encoded := name.encode()) <= _MAX_BYTES:
        return name
    digest = hashlib.sha256(encoded).hexdigest()[:16]
    return f"{_cut(name, _MAX_BYTES)}-{digest}"


def portable_folder_name(text: str) -> str:
    """For files that people copy around: plain on every system, but two texts may share it."""
    name = _cut(re.sub(r"[^\w.=+-]", "_", text), _MAX_PORTABLE_BYTES)
    return _unlike_a_device(re.sub(r"^[-.=+]|\.$", "_", name)) or "_"


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def _unlike_a_device(name: str) -> str:
    return f"_{name}" if _WINDOWS_DEVICE.fullmatch(name) else name
