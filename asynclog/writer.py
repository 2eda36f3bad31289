"""The event writer for asyncio. Its docstrings are the reference for the sync writers too."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from typing_extensions import Self, Unpack

from asynclog._core.appender import DONE, REFUSED
from asynclog._core.config import combine
from asynclog._core.handle import AsyncWriter
from asynclog._core.streams import AsyncStreamSink
from asynclog._events import mixed
from asynclog._events.arguments import Chart, Gathered, NamedArrays, Scalar
from asynclog._events.log import EventLog, HasLog
from asynclog._events.naming import Naming
from asynclog._io.streams import Writable
from asynclog._io.urls import Location
from asynclog._summaries import audio as audio_
from asynclog._summaries import embedding, graph, histogram, mesh, pr_curve, video
from asynclog._summaries import image as images_
from asynclog._summaries import layout as layouts
from asynclog._summaries import tensor as tensor_
from asynclog._summaries import text as text_
from asynclog._summaries.audio import AudioLayout
from asynclog._summaries.draft import Draft, reading_input
from asynclog._summaries.image import ImageFormat
from asynclog._summaries.inputs.pixels import ValueRange
from asynclog.config import EventWriterConfig, EventWriterSettings
from asynclog.errors import WriteError
from asynclog.meta import Step
from asynclog.sync_writer import NoWaitWriter


class AsyncEventWriter(HasLog, AsyncWriter):
    """Writes TensorBoard events without stalling the event loop.

    With `auto_flush`, the default, a write returns once its event is in the file. The constructor
    does no I/O: the file is made at the first write, and `async with` reports an unusable
    directory at once. The writer belongs to no loop, and is safe from any thread.

    The write methods have these in common. `tag` is the chart's name, in which `/` groups charts.
    `step` is an integer, or `(step, wall_time)`. A cancelled call writes each of its events whole
    or not at all. A write raises:

    - `InvalidValueError` for bad input. Nothing was written.
    - `WriteError` while storage is failing. The event is still queued; do not send it again.
    - `QueueFullError` or `WriterClosedError` if the event was not accepted.

    Args:
        logdir: The run's directory, as a path or an fsspec URL.
        config: An `EventWriterConfig`.
        **settings: Its fields, which win: auto_flush, flush_interval, fsync_interval,
            max_pending_bytes, on_full, on_error, close_timeout, max_file_bytes, max_files,
            purge_step, enabled, inline, out_of_order; and for a URL upload_interval,
            max_spool_bytes, spool_dir and storage_options.

    Raises:
        InvalidValueError: The directory's name or a setting is wrong.
    """

    _handle: EventLog

    def __init__(
        self,
        logdir: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> None:
        config = combine(EventWriterConfig, config, settings)
        self._handle = EventLog.in_directory(logdir, Naming(), config)

    @classmethod
    async def create(
        cls,
        path: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to exactly this file.

        If this is cancelled, the writer closes, and its file may stay.

        Args:
            path: A local path. TensorBoard reads only files with `tfevents` in their name.
            config: An `EventWriterConfig`.
            **settings: Its fields, which win, but for those of rotation and of URLs.

        Raises:
            FileExistsError: The file already holds data.
            WriteError: It cannot be made.
            InvalidValueError: A setting is wrong, or means nothing here.
        """
        log = EventLog.at_path(path, combine(EventWriterConfig, config, settings))
        await log.start(make_file=True)
        return cls._on(log)

    @classmethod
    async def from_prefix(
        cls,
        prefix: Location,
        suffix: str = "",
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to `<prefix>.out.tfevents.<microseconds>.<host><suffix>`.

        If this is cancelled, the writer closes, and its file may stay.

        Args:
            prefix: A path or a URL; one that ends in `/` is a directory. Directories are made.
            suffix: The end of the file's name.
            config: An `EventWriterConfig`.
            **settings: Its fields, which win.

        Raises:
            WriteError: The file cannot be made.
            InvalidValueError: The prefix, the suffix or a setting is wrong.
        """
        log = EventLog.from_prefix(prefix, suffix, combine(EventWriterConfig, config, settings))
        await log.start(make_file=True)
        return cls._on(log)

    @classmethod
    def from_writer(
        cls,
        stream: Writable,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to an async stream, which stays the caller's to close.

        The writer is tied to the stream's loop. A stream that has failed stays failed.

        Args:
            stream: An aiofiles file, an `asyncio.StreamWriter`, or anything with an async `write`.
            config: An `EventWriterConfig`.
            **settings: Its fields, which win, but for those of files and of URLs.

        Raises:
            InvalidValueError: It is not such a stream, or a setting means nothing here.
        """
        config = combine(EventWriterConfig, config, settings)
        return cls._on(EventLog.on_stream(stream, AsyncStreamSink, config))

    @property
    def nowait(self) -> NoWaitWriter:
        """The same `write_*` methods for code that cannot wait: they queue and return."""
        return NoWaitWriter._on(self._handle)

    async def log(self, step: Step, mapping: Mapping[str, Any], *, prefix: str = "") -> None:
        """Write a step's values, each as the kind that suits it.

        A number is a scalar, and a string is text that shows as typed. A list of numbers, or an
        array of several, is a histogram. A PIL image or a figure is an image. A data frame or a
        list of mappings is a table. A `Metrics` is taken, and written under its key.

        All values are checked before any is written. The numbers are one event, and each other
        value is an event of its own.

        Args:
            mapping: Tags and their values. Nested keys are joined with `/`; None is skipped.
            prefix: Put before each tag, with a `/`.
        """
        log = self._handle
        outcome = log.appender.scalars(log.encoder.tags.scalars, step, mapping, prefix, log.waits)
        if outcome != REFUSED:
            if outcome != DONE or log.warnings.pending:
                await log.finish(outcome)
        elif log.enabled:
            await self._write_several(mixed.log_calls(log.encoder.tags, step, mapping, prefix))
        else:
            await self._write_several(mixed.disabled_calls(mapping))

    async def write_scalar(self, tag: str, step: Step, value: Scalar) -> None:
        """Add one point to the chart `tag`. The step comes before the value, unlike in PyTorch.

        Args:
            value: A number or an array of one element, stored as a float32.
        """
        log = self._handle
        outcome = log.appender.scalar(log.encoder.tags.scalars, tag, step, value, log.waits)
        if outcome != REFUSED:
            if outcome != DONE or log.warnings.pending:
                await log.finish(outcome)
        elif log.enabled:
            await log.put(log.encoder.scalar(tag, step, value))

    async def write_scalars(
        self, step: Step, mapping: Mapping[str, Any], *, prefix: str = ""
    ) -> None:
        """Add a point to many charts, as one event.

        Args:
            mapping: Tags and their numbers. Nested keys are joined with `/`; None is skipped.
            prefix: Put before each tag, with a `/`.
        """
        log = self._handle
        outcome = log.appender.scalars(log.encoder.tags.scalars, step, mapping, prefix, log.waits)
        if outcome != REFUSED:
            if outcome != DONE or log.warnings.pending:
                await log.finish(outcome)
        elif log.enabled:
            record = log.encoder.scalars(step, mapping, prefix)
            if record is None:
                log.check_open()
            else:
                await log.put(record)

    async def write_metrics(self, step: Step, metrics: Gathered, *, prefix: str = "") -> None:
        """Write what a `Metrics` has gathered and leave it empty.

        Up to 50 tags are one event, and other tasks get a turn between events. If one is refused,
        or the call is cancelled before it is accepted, its values go back into `metrics`.

        Args:
            metrics: A `Metrics`. Its statistics become scalars, histograms and tables.
            prefix: Put before each tag, with a `/`.
        """
        log = self._handle
        if log.enabled:
            with log.taking(step, metrics, prefix, in_parts=True) as parts:
                for make_record in parts:
                    if make_record is not parts[0]:
                        await asyncio.sleep(0)
                    record = make_record()
                    if record is not None:
                        await log.put(record)
        elif hasattr(metrics, "_put_back"):
            metrics.take()

    async def write_histogram(self, tag: str, step: Step, values: Any) -> None:
        """Write the distribution of an array's finite values.

        Args:
            values: Real numbers of any shape, or a ready `HistogramProto`.
        """
        await self._write(step, histogram.draft, tag, values)

    async def write_histograms(self, step: Step, mapping: NamedArrays, *, prefix: str = "") -> None:
        """Write a histogram of each array, such as those of `model.named_parameters()`.

        All are checked first. Then each is an event of its own, so that a large model stays
        within `max_pending_bytes`.

        Args:
            mapping: Tags and their arrays: a mapping, which may nest, or pairs. None is skipped.
            prefix: Put before each tag, with a `/`.
        """
        if self._handle.enabled:
            self._handle.check_open()
            tags = self._handle.encoder.tags
            await self._write_several(mixed.histogram_calls(tags, step, mapping, prefix))

    async def write_image(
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

        Args:
            image: An array of shape (H, W), (H, W, C) or (C, H, W) with 1 to 4 channels, a PIL
                image, a matplotlib figure, or the bytes of an image file.
            layout: The order of the axes, such as "HWC". Needed only where the shape is ambiguous.
            value_range: The values of black and white. By default floats span 0 to 1, uint16 its
                whole range, and other integers 0 to 255. The rest is clipped, with a warning.
            format: "png", or "jpeg" for smaller files.
        """
        await self._write(step, images_.draft, tag, image, layout, value_range, format)

    async def write_image_list(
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

        Args:
            images: A list of what `write_image` takes, or an array with the pictures on axis 0.
            layout: The order of one picture's axes, such as "CHW".
            value_range: As for `write_image`.
            format: "png", or "jpeg" for smaller files.
        """
        await self._write(step, images_.list_draft, tag, images, layout, value_range, format)

    async def write_video(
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

        Args:
            frames: An array of shape (T, H, W), (T, H, W, C) or (T, C, H, W), or a list of
                pictures of one size.
            fps: Frames a second, from 0.01 to 10,000.
            layout: The order of the axes, such as "TCHW". Needed only where the shape is ambiguous.
            value_range: As for `write_image`.
        """
        await self._write(step, video.draft, tag, frames, fps, layout, value_range)

    async def write_audio(
        self,
        tag: str,
        step: Step,
        audio: Any,
        *,
        sample_rate: float | None = None,
        layout: AudioLayout | None = None,
    ) -> None:
        """Write a sound, stored as a 16-bit WAV file.

        Args:
            audio: Samples of shape (N,), (N, C) or (C, N) with up to 8 channels, as floats from -1
                to 1 or as integer PCM; or the bytes of a WAV file.
            sample_rate: In whole Hz. Required for samples.
            layout: "NC" or "CN". By default the shorter axis is the channels.
        """
        await self._write(step, audio_.draft, tag, audio, sample_rate, layout)

    async def write_tensor(self, tag: str, step: Step, tensor: Any) -> None:
        """Write an array bit for bit.

        TensorBoard has no dashboard for raw tensors. Read one back with
        `next(read_values(logdir, tags=[tag])).value`.

        Args:
            tensor: Booleans, integers, floats or complex numbers, of any shape.
        """
        await self._write(step, tensor_.draft, tag, tensor)

    async def write_text(self, tag: str, step: Step, text: str, *, markdown: bool = True) -> None:
        """Write a text.

        Args:
            text: At most 2**26 characters.
            markdown: Whether TensorBoard renders it. With False it shows exactly as typed.
        """
        await self._write(step, text_.draft, tag, text, markdown)

    async def write_table(
        self, tag: str, step: Step, rows: Any, *, columns: Iterable[Hashable] | None = None
    ) -> None:
        """Write a table whose cells show as typed.

        Args:
            rows: A list of lists or of mappings, a mapping of columns, a 2-D array or a data
                frame, with at most 10,000,000 cells.
            columns: The headings of plain rows; for cells that have names, those to show.
        """
        await self._write(step, text_.table_draft, tag, rows, columns)

    async def write_pr_curve(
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

        Args:
            labels: Booleans, or numbers from 0 to 1, of any shape.
            scores: Probabilities from 0 to 1, of the same shape.
            num_thresholds: From 2 to 100,000, spaced evenly.
            weights: Finite and not negative, broadcast to that shape.
        """
        await self._write(step, pr_curve.draft, tag, labels, scores, num_thresholds, weights)

    async def write_mesh(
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

        Args:
            vertices: Points of shape (N, 3) or (B, N, 3).
            faces: Triangles of shape (F, 3) or (B, F, 3), as indices from 0 to N - 1.
            colors: RGB of shape (3,), (N, 3) or (B, N, 3): floats from 0 to 1, or 0 to 255.
            config: The viewer's "camera", "lights" and "material", in the terms of three.js.
        """
        await self._write(step, mesh.draft, tag, vertices, faces, colors, config)

    async def write_embedding(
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

        If its files cannot be stored while storage works, it is dropped with a warning.

        Args:
            tag: The embedding's name.
            vectors: Of shape (N, D), stored as float32.
            labels: One label for each point, or a table of N rows as `write_table` takes it.
            columns: The headings of that table.
            images: N thumbnails of one size, as an array or a list.
            layout: The order of their axes, such as "NCHW".
            value_range: As for `write_image`.
        """
        await self._write(
            step, embedding.draft, tag, vectors, labels, columns, images, layout, value_range
        )

    async def write_hparams(self, config: object) -> None:
        """Make this run a row of the HParams table, with its scalars as the metrics.

        TensorBoard shows only a run's first hparams, so different ones later, also after a
        resume, get a warning.

        Args:
            config: A mapping, a dataclass or a namespace. Nested names are joined with `/`.
        """
        await self._write(0, self._handle.encoder.hparams, config)

    async def write_layout(self, layout: Mapping[str, Mapping[str, Chart]]) -> None:
        """Arrange scalars in the Custom Scalars dashboard, which shows a run's last layout.

        Args:
            layout: `{category: {title: chart}}`. A chart is a list of tags and compiled patterns,
                drawn as lines, or a mapping of "value", "lower" and "upper" to tags, for a band.
        """
        await self._write(0, layouts.draft, layout)

    async def write_graph(self, graph_def: object) -> None:
        """Write the run's graph.

        Args:
            graph_def: Any library's `GraphDef`, its bytes, or a TensorFlow graph.
        """
        await self._write(0, graph.draft, graph_def)

    async def write_event(self, event: object) -> None:
        """Write an `Event` as it is.

        Args:
            event: Ours, or TensorBoard's, tensorboardX's or TensorFlow's, with a finite wall time.
        """
        log = self._handle
        if log.enabled:
            with reading_input():
                record = log.encoder.event(event)
            await log.put(record)

    @classmethod
    def _on(cls, log: EventLog) -> Self:
        writer = cls.__new__(cls)
        writer._handle = log
        return writer

    async def _write(self, step: Step, make_draft: Callable[..., Draft], *inputs: Any) -> None:
        log = self._handle
        if log.enabled:
            await log.put(log.encoder.submit(step, make_draft, *inputs))

    async def _write_several(self, calls: list[mixed.Call]) -> None:
        failure = None
        for call in calls:
            try:
                await call(self)
            except WriteError as error:  # that event is queued, and the others must be too
                failure = error
        if failure is not None:
            raise failure
