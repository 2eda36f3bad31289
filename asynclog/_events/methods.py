"""Every `write_*` method, once, for the async, the sync and the no-wait face.

To add a kind of summary, write its module in `_summaries` and give it a method here.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from asynclog._events.log import EventLog
from asynclog._events.meta import Step, resolve
from asynclog._summaries import audio as _audio
from asynclog._summaries import embedding as _embedding
from asynclog._summaries import graph as _graph
from asynclog._summaries import histogram as _histogram
from asynclog._summaries import image as _image
from asynclog._summaries import layout as _layout
from asynclog._summaries import mesh as _mesh
from asynclog._summaries import pr_curve as _pr_curve
from asynclog._summaries import tensor as _tensor
from asynclog._summaries import text as _text
from asynclog._summaries import video as _video
from asynclog._summaries.draft import Draft
from asynclog._writer.records import Record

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

    def write_text(self, tag: str, step: Step, text: str, *, markdown: bool = True) -> Result:
        """Write Markdown; or, with `markdown=False`, text that shows exactly as typed."""
        return self._write_draft(tag, step, lambda: _text.draft(tag, text, markdown))

    def write_table(
        self, tag: str, step: Step, rows: Any, *, columns: Iterable[Any] | None = None
    ) -> Result:
        """Write a table whose cells show as typed.

        `rows` is a list of lists or of mappings, a mapping of columns, a 2-D array or a data
        frame. `columns` names the cells of plain rows, and picks among cells that have names.
        """
        return self._write_draft(tag, step, lambda: _text.table_draft(tag, rows, columns))

    def write_hparams(self, config: Any) -> Result:
        """Make this run a row of the HParams table, with its scalars as the metrics.

        `config` is a mapping, a dataclass or a namespace, and may nest. Call this once in a run:
        TensorBoard shows only the first.
        """
        return self._write(lambda: self._handle.encoder.hparams(config))

    def write_pr_curve(
        self,
        tag: str,
        step: Step,
        labels: Any,
        scores: Any,
        *,
        num_thresholds: int = 201,
        weights: Any = None,
    ) -> Result:
        """Write the precision-recall curve of binary `labels` and `scores` from 0 to 1."""
        return self._write_draft(
            tag, step, lambda: _pr_curve.draft(tag, labels, scores, num_thresholds, weights)
        )

    def write_video(
        self,
        tag: str,
        step: Step,
        frames: Any,
        *,
        fps: float,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> Result:
        """Write an array or a list of frames as an animated GIF, in the Images dashboard.

        `layout`, such as "THWC" or "TCHW", and `value_range` work as in `write_image`.
        """
        return self._write_draft(
            tag, step, lambda: _video.draft(tag, frames, fps, layout, value_range)
        )

    def write_mesh(
        self,
        tag: str,
        step: Step,
        vertices: Any,
        *,
        faces: Any = None,
        colors: Any = None,
        config: Mapping[str, Any] | None = None,
    ) -> Result:
        """Write points of shape (N, 3) or (B, N, 3), joined into triangles by `faces` if given.

        `colors` are RGB for each vertex. `config` sets the viewer's camera, lights and material.
        """
        return self._write_draft(
            tag, step, lambda: _mesh.draft(tag, vertices, faces, colors, config)
        )

    def write_embedding(
        self,
        tag: str,
        step: Step,
        vectors: Any,
        *,
        labels: Any = None,
        columns: Iterable[Any] | None = None,
        images: Any = None,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> Result:
        """Write vectors of shape (N, D) for the Projector, as files in the run's directory.

        `labels` is one label for each point, or a table with `columns` as in `write_table`.
        `images` is one thumbnail for each, with `layout` and `value_range` as in `write_image`.
        """

        def make_draft() -> Draft:
            number, _ = resolve(step)
            return _embedding.draft(
                tag, number, vectors, labels, columns, images, layout, value_range
            )

        return self._write_draft(tag, step, make_draft)

    def write_layout(self, layout: Mapping[str, Mapping[str, Any]]) -> Result:
        """Arrange scalars in the Custom Scalars dashboard: `{category: {title: chart}}`.

        A chart is a list of tags and compiled patterns, drawn as lines, or a mapping of "value",
        "lower" and "upper" to tags, drawn as a line in a band. A run's last layout is shown.
        """
        return self._write_draft(_layout.TAG, 0, lambda: _layout.draft(layout))

    def write_graph(self, graph_def: Any) -> Result:
        """Write the run's graph: any library's `GraphDef`, its bytes, or a TensorFlow graph."""
        return self._write_draft(_graph.TAG, 0, lambda: _graph.draft(graph_def))

    def write_event(self, event: Any) -> Result:
        """Write an `Event` as it is: ours, or TensorBoard's, tensorboardX's or TensorFlow's."""
        return self._write(lambda: self._handle.encoder.event(event))
