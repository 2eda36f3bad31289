"""A writer's counts."""

from typing import NamedTuple


class WriterStats(NamedTuple):
    """What `stats()` returns: counts since the writer was made.

    Attributes:
        written: Records that storage has.
        dropped: Records that were given up, each with a warning or an error.
        pending: Records that are accepted and not yet stored.
        errors: Failed attempts on storage.
    """

    written: int
    dropped: int
    pending: int
    errors: int
