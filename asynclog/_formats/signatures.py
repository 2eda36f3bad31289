"""What the first bytes of a file say about it. Names are not trusted: files get renamed."""

from __future__ import annotations

import re
from typing import Literal

from asynclog._formats import recordio, tfrecord

Compression = Literal["gzip", "zlib", "xz"]

HEAD_BYTES = 32  # enough for every signature, and for a person to recognise text

TEXT_INDEX = "a text index"

_OTHER_FORMATS = {
    re.escape(recordio.MAGIC): "a RecordIO file",
    rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x08]": "an IDX file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "a web page",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"(\xef\xbb\xbf)?-?\d+[\t ]\d+\r?\n": TEXT_INDEX,
    rb"\xff\xfe|\xfe\xff": "UTF-16 text",
    rb"PK\x03\x04": "a zip archive",
    rb"BZh[1-9]": "bzip2 data",
    rb"\x28\xb5\x2f\xfd": "Zstandard data",
    rb"\x93NUMPY": "a NumPy file",
}


def is_tfrecord(head: bytes) -> bool:
    return head[: tfrecord.HEADER_BYTES] == tfrecord.header(int.from_bytes(head[:8], "little"))


def detect_compression(head: bytes) -> Compression | None:
    # A TFRecord file starts with a length, which can spell any signature. Its checksum decides.
    if is_tfrecord(head):
        return None
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if head.startswith(b"\xfd7zXZ\x00"):
        return "xz"
    # RFC 1950: method 8, a window of at most 32 KiB, no dictionary, and a multiple of 31.
    word = int.from_bytes(head[:2], "big")
    return "zlib" if word & 0x8F20 == 0x0800 and word % 31 == 0 else None


def describe_start(head: bytes) -> str:
    """For an error message: the first bytes, escaped, and what they look like."""
    shown = f"it starts with {head[:HEAD_BYTES]!r}"
    kind = recognise(head)
    return f"{shown}, like {kind}" if kind else shown


def recognise(head: bytes) -> str | None:
    if is_tfrecord(head):
        return "a TFRecord file"
    compression = detect_compression(head)
    if compression:
        return f"{compression} data"
    return next((kind for start, kind in _OTHER_FORMATS.items() if re.match(start, head)), None)
