"""Every `write_*` method, once, for the async, the sync and the no-wait face.

To add a kind of summary, write its module in `_summaries` and give it a method here.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from asynclog._events.log import EventLog
from asynclog._events.meta import Step
from asynclog._records.queue import Record
from asynclog._summaries import audio as _audio
from asynclog._summaries import histogram as _histogram
from asynclog._summaries import image as _image
from asynclog._summaries import tensor as _tensor
from asynclog._summaries.draft import Draft

if TYPE_CHECKING:
    from typing_extensions import Self

Result = TypeVar("Result")


class WriteMethods(abc.ABC, Generic[Result]):
    _handle: EventLog

    @classmethod
    def _on(cls, log: EventLog) -> Self:
        face = cls.__new__(cls)
        face._handle = log
        return face

    @abc.abstractmethod
    def _write(self, make_record: Callable[[], Record | None]) -> Result:
        """Queue the record. It is made on demand, so that a disabled writer does no work."""

    def _write_draft(self, tag: str, step: Step, make_draft: Callable[[], Draft]) -> Result:
        return self._write(lambda: self._handle.encoder.summary(step, make_draft, tag))

    @abc.abstractmethod
    def write_scalar(self, tag: str, step: Step, value: Any) -> Result:
        """Write one number, stored as a float32."""

    def write_scalars(self, step: Step, mapping: Mapping[str, Any], *, prefix: str = "") -> Result:
        """Write many numbers as one event. Nested keys are joined with `/`; None is skipped."""
        return self._write(lambda: self._handle.encoder.scalars(step, mapping, prefix))

    def write_histogram(self, tag: str, step: Step, values: Any) -> Result:
        """Write the distribution of an array's finite values, or a ready `HistogramProto`."""
        return self._write_draft(tag, step, lambda: _histogram.draft(tag, values))

    def write_image(
        self,
        tag: str,
        step: Step,
        image: Any,
        *,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
        format: _image.ImageFormat = "png",
    ) -> Result:
        """Write an array, a PIL image, a matplotlib figure or the bytes of an image file.

        `layout`, such as "HWC" or "CHW", is needed only where the shape is ambiguous. Floats span
        0 to 1 and integers 0 to 255, unless `value_range` says otherwise.
        """
        return self._write_draft(
            tag, step, lambda: _image.draft(tag, image, layout, value_range, format)
        )

    def write_image_list(
        self,
        tag: str,
        step: Step,
        images: Any,
        *,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
        format: _image.ImageFormat = "png",
    ) -> Result:
        """Write a list or a batch of images as one event, under the tags `<tag>/image/<i>`."""
        return self._write_draft(
            tag, step, lambda: _image.list_draft(tag, images, layout, value_range, format)
        )

    def write_audio(
        self,
        tag: str,
        step: Step,
        audio: Any,
        *,
        sample_rate: float | None = None,
        layout: _audio.AudioLayout | None = None,
    ) -> Result:
        """Write samples (floats from -1 to 1, or PCM), or the bytes of a WAV file.

        Samples need `sample_rate`. The shorter axis is the channels, unless `layout` is given.
        """
        return self._write_draft(tag, step, lambda: _audio.draft(tag, audio, sample_rate, layout))

    def write_tensor(self, tag: str, step: Step, tensor: Any) -> Result:
        """Write an array bit for bit.

        TensorBoard has no dashboard for raw tensors. Read one back with
        `next(read_values(logdir, tags=[tag])).value`.
        """
        return self._write_draft(tag, step, lambda: _tensor.draft(tag, tensor))

    def write_event(self, event: Any) -> Result:
        """Write an `Event` as it is: ours, or TensorBoard's, tensorboardX's or TensorFlow's."""
        return self._write(lambda: self._handle.encoder.event(event))
