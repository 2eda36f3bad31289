"""What the readers of logs return."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from asynclog._formats import wav
from asynclog.errors import CorruptDataError

if TYPE_CHECKING:
    from PIL.Image import Image

__all__ = [
    "LoggedAudio",
    "LoggedHistogram",
    "LoggedImage",
    "LoggedValue",
    "ScalarLog",
    "ScalarSeries",
]

Kind = Literal[
    "scalar",
    "histogram",
    "image",
    "audio",
    "text",
    "tensor",
    "pr_curve",
    "mesh",
    "hparams",
    "graph",
    "other",
]

_IMAGE_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "bmp": rb"BM",
    "webp": rb"RIFF....WEBP",
}
_ARRAY_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "F")


@dataclass(frozen=True, eq=False)
class ScalarSeries:
    """One curve, as three arrays of shape (points,).

    Attributes:
        steps: The step of each point.
        wall_times: Seconds since the epoch.
        values: The numbers. float64 holds those that were written exactly.
    """

    steps: NDArray[np.int64]
    wall_times: NDArray[np.float64]
    values: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.steps)


class ScalarLog(dict[str, dict[str, ScalarSeries]]):
    """The curves of a log, as `log[run][tag]`."""

    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays `run`, `tag`, `step`, `wall_time` and `value`, with an item for each point.

        `pandas.DataFrame` and `polars.DataFrame` take the result as it is.
        """
        runs = [run for run, tags in self.items() for _ in tags]
        tags = [tag for tags in self.values() for tag in tags]
        curves = [curve for tags in self.values() for curve in tags.values()]
        lengths = np.array([len(curve) for curve in curves], np.intp)
        return {
            "run": np.array(runs, object).repeat(lengths),
            "tag": np.array(tags, object).repeat(lengths),
            "step": np.concatenate([np.empty(0, np.int64), *(each.steps for each in curves)]),
            "wall_time": np.concatenate([np.empty(0), *(each.wall_times for each in curves)]),
            "value": np.concatenate([np.empty(0), *(each.values for each in curves)]),
        }


@dataclass(slots=True)
class LoggedValue:
    """One value of a log.

    Attributes:
        run: The path of its folder below the log directory, or `"."` for that directory.
        tag: The name that it was written under.
        step: The step that it was written at.
        wall_time: Seconds since the epoch.
        kind: Tells the type of `value`.
        value: A `float` for `"scalar"`; a `LoggedHistogram`, `LoggedImage` or `LoggedAudio`; a
            `str` or nested lists of them for `"text"`; an array for `"tensor"`, `"pr_curve"` and
            `"mesh"`; a dict for `"hparams"`; bytes for `"graph"`; a `Summary.Value` for `"other"`.
    """

    run: str
    tag: str
    step: int
    wall_time: float
    kind: Kind
    value: Any


@dataclass(frozen=True, eq=False)
class LoggedHistogram:
    """A histogram whose bucket `i` holds `counts[i]` values from `left[i]` to `right[i]`.

    `sum` and `sum_squares` are those of the values, or None where the writer stored none.
    """

    left: NDArray[np.float64]
    right: NDArray[np.float64]
    counts: NDArray[np.float64]
    sum: float | None = None
    sum_squares: float | None = None


@dataclass(frozen=True, repr=False)
class LoggedImage:
    """An image or an animation, as the bytes of its file."""

    data: bytes

    @property
    def format(self) -> str | None:
        """`"png"`, `"jpeg"`, `"gif"`, `"bmp"`, `"webp"`, or None for anything else."""
        for name, signature in _IMAGE_SIGNATURES.items():
            if re.match(signature, self.data, re.DOTALL):
                return name
        return None

    def to_array(self) -> NDArray[Any]:
        """Decode to (height, width) or (height, width, channels), after a frame axis if animated.

        Raises:
            CorruptDataError: The data is damaged, or in a format that TensorBoard does not show.
        """
        from PIL import Image, ImageSequence

        formats = [name.upper() for name in _IMAGE_SIGNATURES]
        try:
            with Image.open(io.BytesIO(self.data), formats=formats) as image:
                mode = _array_mode(image)
                frames = [np.array(frame.convert(mode)) for frame in ImageSequence.Iterator(image)]
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            reason = f"cannot decode an image that starts with {self.data[:16]!r}: {error}"
            raise CorruptDataError(reason) from error
        return frames[0] if len(frames) == 1 else np.stack(frames)

    def __repr__(self) -> str:
        return f"<LoggedImage: {self.format or 'unknown format'}, {len(self.data):,} bytes>"


@dataclass(frozen=True, repr=False)
class LoggedAudio:
    """A clip, as the bytes of its WAV file."""

    data: bytes

    @property
    def sample_rate(self) -> int:
        """Frames a second. Raises `CorruptDataError` if the data is not a WAV file."""
        return wav.parse(self.data).sample_rate

    def to_array(self) -> NDArray[np.float32]:
        """Decode the clip to the shape (frames, channels), with full scale at -1 and 1.

        Raises:
            CorruptDataError: The data is not a WAV file of PCM or float samples.
        """
        return wav.parse(self.data).to_array()

    def __repr__(self) -> str:
        return f"<LoggedAudio: {len(self.data):,} bytes>"


def _array_mode(image: Image) -> str:
    if image.mode in _ARRAY_MODES:
        return image.mode
    if image.mode == "1":
        return "L"
    return "RGBA" if image.has_transparency_data else "RGB"
