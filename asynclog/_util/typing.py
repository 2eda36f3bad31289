"""What Python 3.10's `typing` lacks, so that `get_type_hints` works with no further package."""

import sys
from typing import TYPE_CHECKING, Any, Generic, TypeVar

__all__ = ["Self", "Unpack"]

if sys.version_info >= (3, 11):
    from typing import Self, Unpack
elif TYPE_CHECKING:
    from typing_extensions import Self, Unpack
else:
    Self = Any

    class Unpack(Generic[TypeVar("Keywords")]):
        pass
