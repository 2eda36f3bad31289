"""The `write_*` methods of the writers that do not await."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar

from asynclog._core.records import Record
from asynclog._events.arguments import Chart, Gathered, NamedArrays, Scalar
from asynclog._events.encoder import EventEncoder, reading_input
from asynclog._events.log import EventLog
from asynclog._summaries import audio as audio_
from asynclog._summaries import histogram, mesh, pr_curve, video
from asynclog._summaries import image as images_
from asynclog._summaries import tensor as tensor_
from asynclog._summaries import text as text_
from asynclog._summaries.audio import AudioLayout
from asynclog._summaries.image import ImageFormat
from asynclog._summaries.inputs.pixels import ValueRange
from asynclog._util.typing import Self
from asynclog.meta import Step


class SyncMethods:
    _handle: EventLog
    _waits: ClassVar[bool]  # for room and, with `auto_flush`, for storage

    def write_scalar(self, tag: str, step: Step, value: Scalar) -> None:
        """Add one point to the chart `tag`.

        The arguments and errors are those of `AsyncEventWriter.write_scalar`.
        """
        log = self._handle
        may_offer = log.is_buffered or not self._waits
        if may_offer and (now := log.encoder.offer_scalar(tag, step, value, log.offer)):
            if now > log.yield_gil_at:
                log.yield_gil()
        elif log.enabled:
            log.put_blocking(log.encoder.scalar(tag, step, value), wait=self._waits)

    def write_scalars(self, step: Step, mapping: Mapping[str, Any], *, prefix: str = "") -> None:
        """Add a point to many charts, as one event.

        The arguments and errors are those of `AsyncEventWriter.write_scalars`.
        """
        self._write(EventEncoder.scalars, step, mapping, prefix)

    def write_metrics(self, step: Step, metrics: Gathered, *, prefix: str = "") -> None:
        """Write what a `Metrics` has gathered as one event, and leave it empty.

        The arguments and errors are those of `AsyncEventWriter.write_metrics`.
        """
        log = self._handle
        if log.enabled:
            with log.taking(step, metrics, prefix) as record:
                if record is not None:
                    log.put_blocking(record, wait=self._waits)
        elif hasattr(metrics, "_take"):
            metrics._take()

    def write_histogram(self, tag: str, step: Step, values: Any) -> None:
        """Write the distribution of an array's finite values.

        The arguments and errors are those of `AsyncEventWriter.write_histogram`.
        """
        self._write(EventEncoder.array, histogram.draft, tag, step, values)

    def write_histograms(self, step: Step, mapping: NamedArrays, *, prefix: str = "") -> None:
        """Write a histogram of each array, such as those of `model.named_parameters()`.

        The arguments and errors are those of `AsyncEventWriter.write_histograms`.
        """
        log = self._handle
        if log.enabled:
            log.check_open()
            for record in log.encoder.histograms(step, mapping, prefix):
                log.put_blocking(record, wait=self._waits)

    def write_image(
        self,
        tag: str,
        step: Step,
        image: Any,
        *,
        layout: str | None = None,
        value_range: ValueRange | None = None,
        format: ImageFormat = "png",
    ) -> None:
        """Write a picture.

        The arguments and errors are those of `AsyncEventWriter.write_image`.
        """
        self._write(
            EventEncoder.array, images_.draft, tag, step, image, layout, value_range, format
        )

    def write_image_list(
        self,
        tag: str,
        step: Step,
        images: Any,
        *,
        layout: str | None = None,
        value_range: ValueRange | None = None,
        format: ImageFormat = "png",
    ) -> None:
        """Write several pictures as one event, under the tags `<tag>/image/<i>`.

        The arguments and errors are those of `AsyncEventWriter.write_image_list`.
        """
        self._write(
            EventEncoder.array, images_.list_draft, tag, step, images, layout, value_range, format
        )

    def write_video(
        self,
        tag: str,
        step: Step,
        frames: Any,
        *,
        fps: float,
        layout: str | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        """Write a clip as an animated GIF, in the Images dashboard.

        The arguments and errors are those of `AsyncEventWriter.write_video`.
        """
        self._write(EventEncoder.array, video.draft, tag, step, frames, fps, layout, value_range)

    def write_audio(
        self,
        tag: str,
        step: Step,
        audio: Any,
        *,
        sample_rate: float | None = None,
        layout: AudioLayout | None = None,
    ) -> None:
        """Write a sound, stored as a 16-bit WAV file.

        The arguments and errors are those of `AsyncEventWriter.write_audio`.
        """
        self._write(EventEncoder.array, audio_.draft, tag, step, audio, sample_rate, layout)

    def write_tensor(self, tag: str, step: Step, tensor: Any) -> None:
        """Write an array bit for bit.

        The arguments and errors are those of `AsyncEventWriter.write_tensor`.
        """
        self._write(EventEncoder.array, tensor_.draft, tag, step, tensor)

    def write_text(self, tag: str, step: Step, text: str, *, markdown: bool = True) -> None:
        """Write a text.

        The arguments and errors are those of `AsyncEventWriter.write_text`.
        """
        self._write(EventEncoder.drafted, text_.draft, tag, step, text, markdown)

    def write_table(
        self, tag: str, step: Step, rows: Any, *, columns: Iterable[Hashable] | None = None
    ) -> None:
        """Write a table whose cells show as typed.

        The arguments and errors are those of `AsyncEventWriter.write_table`.
        """
        self._write(EventEncoder.drafted, text_.table_draft, tag, step, rows, columns)

    def write_pr_curve(
        self,
        tag: str,
        step: Step,
        labels: Any,
        scores: Any,
        *,
        num_thresholds: int = 201,
        weights: Any = None,
    ) -> None:
        """Write a precision-recall curve.

        The arguments and errors are those of `AsyncEventWriter.write_pr_curve`.
        """
        self._write(
            EventEncoder.drafted, pr_curve.draft, tag, step, labels, scores, num_thresholds, weights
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
    ) -> None:
        """Write a mesh or a point cloud.

        The arguments and errors are those of `AsyncEventWriter.write_mesh`.
        """
        self._write(EventEncoder.drafted, mesh.draft, tag, step, vertices, faces, colors, config)

    def write_embedding(
        self,
        tag: str,
        step: Step,
        vectors: Any,
        *,
        labels: Any = None,
        columns: Iterable[Hashable] | None = None,
        images: Any = None,
        layout: str | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        """Write vectors for the Projector, as files in the run's directory.

        The arguments and errors are those of `AsyncEventWriter.write_embedding`.
        """
        self._write(
            EventEncoder.embedding, tag, step, vectors, labels, columns, images, layout, value_range
        )

    def write_hparams(self, config: object) -> None:
        """Make this run a row of the HParams table, with its scalars as the metrics.

        The arguments and errors are those of `AsyncEventWriter.write_hparams`.
        """
        self._write(EventEncoder.hparams, config)

    def write_layout(self, layout: Mapping[str, Mapping[str, Chart]]) -> None:
        """Arrange scalars in the Custom Scalars dashboard, which shows a run's last layout.

        The arguments and errors are those of `AsyncEventWriter.write_layout`.
        """
        self._write(EventEncoder.layout, layout)

    def write_graph(self, graph_def: object) -> None:
        """Write the run's graph.

        The arguments and errors are those of `AsyncEventWriter.write_graph`.
        """
        self._write(EventEncoder.graph, graph_def)

    def write_event(self, event: object) -> None:
        """Write an `Event` as it is.

        The arguments and errors are those of `AsyncEventWriter.write_event`.
        """
        self._write(EventEncoder.event, event)

    @classmethod
    def _on(cls, log: EventLog) -> Self:
        writer = cls.__new__(cls)
        writer._handle = log
        return writer

    def _write(self, encode: Callable[..., Record | None], *arguments: Any) -> None:
        log = self._handle
        if log.enabled:
            with reading_input():
                record = encode(log.encoder, *arguments)
            if record is None:
                log.check_open()
            else:
                log.put_blocking(record, wait=self._waits)
