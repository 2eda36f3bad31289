"""A user's text as the name of one folder inside a run."""

from __future__ import annotations

import hashlib
import os
import re

_MAX_BYTES = 200  # file systems allow 255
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
    if len(encoded := name.encode()) <= _MAX_BYTES:
        return name
    digest = hashlib.sha256(encoded).hexdigest()[:16]
    return f"{encoded[:_MAX_BYTES].decode(errors='ignore')}-{digest}"
