"""The event writers for code that does not await."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import Self, Unpack

from asynclog._core.appender import DONE, REFUSED
from asynclog._core.config import combine
from asynclog._core.streams import BlockingStreamSink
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
from asynclog.stats import WriterStats


class _SyncMethods(HasLog):
    """The write methods. Their arguments and errors are those of `AsyncEventWriter`'s."""

    _handle: EventLog
    _waits: ClassVar[bool]  # for room and, with `auto_flush`, for storage

    def log(self, step: Step, mapping: Mapping[str, Any], *, prefix: str = "") -> None:
        """Write a step's values, each as the kind that suits it."""
        log = self._handle
        waits = self._waits and log.waits
        outcome = log.appender.scalars(log.encoder.tags.scalars, step, mapping, prefix, waits)
        if outcome != REFUSED:
            if outcome != DONE or log.warnings.pending:
                log.finish_blocking(outcome)
        elif log.enabled:
            self._write_several(mixed.log_calls(log.encoder.tags, step, mapping, prefix))
        else:
            self._write_several(mixed.disabled_calls(mapping))

    def write_scalar(self, tag: str, step: Step, value: Scalar) -> None:
        """Add one point to the chart `tag`."""
        log = self._handle
        waits = self._waits and log.waits
        outcome = log.appender.scalar(log.encoder.tags.scalars, tag, step, value, waits)
        if outcome != REFUSED:
            if outcome != DONE or log.warnings.pending:
                log.finish_blocking(outcome)
        elif log.enabled:
            log.put_blocking(log.encoder.scalar(tag, step, value), wait=self._waits)

    def write_scalars(self, step: Step, mapping: Mapping[str, Any], *, prefix: str = "") -> None:
        """Add a point to many charts, as one event."""
        log = self._handle
        waits = self._waits and log.waits
        outcome = log.appender.scalars(log.encoder.tags.scalars, step, mapping, prefix, waits)
        if outcome != REFUSED:
            if outcome != DONE or log.warnings.pending:
                log.finish_blocking(outcome)
        elif log.enabled:
            record = log.encoder.scalars(step, mapping, prefix)
            if record is None:
                log.check_open()
            else:
                log.put_blocking(record, wait=self._waits)

    def write_metrics(self, step: Step, metrics: Gathered, *, prefix: str = "") -> None:
        """Write what a `Metrics` has gathered as one event, and leave it empty."""
        log = self._handle
        if log.enabled:
            with log.taking(step, metrics, prefix, in_parts=False) as (make_record,):
                record = make_record()
                if record is not None:
                    log.put_blocking(record, wait=self._waits)
        elif hasattr(metrics, "_put_back"):
            metrics.take()

    def write_histogram(self, tag: str, step: Step, values: Any) -> None:
        """Write the distribution of an array's finite values."""
        self._write(step, histogram.draft, tag, values)

    def write_histograms(self, step: Step, mapping: NamedArrays, *, prefix: str = "") -> None:
        """Write a histogram of each array, such as those of `model.named_parameters()`."""
        if self._handle.enabled:
            self._handle.check_open()
            tags = self._handle.encoder.tags
            self._write_several(mixed.histogram_calls(tags, step, mapping, prefix))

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
        """Write a picture."""
        self._write(step, images_.draft, tag, image, layout, value_range, format)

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
        """Write several pictures as one event, under the tags `<tag>/image/<i>`."""
        self._write(step, images_.list_draft, tag, images, layout, value_range, format)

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
        """Write a clip as an animated GIF, in the Images dashboard."""
        self._write(step, video.draft, tag, frames, fps, layout, value_range)

    def write_audio(
        self,
        tag: str,
        step: Step,
        audio: Any,
        *,
        sample_rate: float | None = None,
        layout: AudioLayout | None = None,
    ) -> None:
        """Write a sound, stored as a 16-bit WAV file."""
        self._write(step, audio_.draft, tag, audio, sample_rate, layout)

    def write_tensor(self, tag: str, step: Step, tensor: Any) -> None:
        """Write an array bit for bit."""
        self._write(step, tensor_.draft, tag, tensor)

    def write_text(self, tag: str, step: Step, text: str, *, markdown: bool = True) -> None:
        """Write a text."""
        self._write(step, text_.draft, tag, text, markdown)

    def write_table(
        self, tag: str, step: Step, rows: Any, *, columns: Iterable[Hashable] | None = None
    ) -> None:
        """Write a table whose cells show as typed."""
        self._write(step, text_.table_draft, tag, rows, columns)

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
        """Write a precision-recall curve."""
        self._write(step, pr_curve.draft, tag, labels, scores, num_thresholds, weights)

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
        """Write a mesh or a point cloud."""
        self._write(step, mesh.draft, tag, vertices, faces, colors, config)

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
        """Write vectors for the Projector, as files in the run's directory."""
        self._write(
            step, embedding.draft, tag, vectors, labels, columns, images, layout, value_range
        )

    def write_hparams(self, config: object) -> None:
        """Make this run a row of the HParams table, with its scalars as the metrics."""
        self._write(0, self._handle.encoder.hparams, config)

    def write_layout(self, layout: Mapping[str, Mapping[str, Chart]]) -> None:
        """Arrange scalars in the Custom Scalars dashboard, which shows a run's last layout."""
        self._write(0, layouts.draft, layout)

    def write_graph(self, graph_def: object) -> None:
        """Write the run's graph."""
        self._write(0, graph.draft, graph_def)

    def write_event(self, event: object) -> None:
        """Write an `Event` as it is."""
        log = self._handle
        if log.enabled:
            with reading_input():
                record = log.encoder.event(event)
            log.put_blocking(record, wait=self._waits)

    @classmethod
    def _on(cls, log: EventLog) -> Self:
        writer = cls.__new__(cls)
        writer._handle = log
        return writer

    def _write(self, step: Step, make_draft: Callable[..., Draft], *inputs: Any) -> None:
        log = self._handle
        if log.enabled:
            log.put_blocking(log.encoder.submit(step, make_draft, *inputs), wait=self._waits)

    def _write_several(self, calls: list[mixed.Call]) -> None:
        failure = None
        for call in calls:
            try:
                call(self)
            except WriteError as error:  # that event is queued, and the others must be too
                failure = error
        if failure is not None:
            raise failure


class NoWaitWriter(_SyncMethods):
    """What `writer.nowait` gives: each call queues its event and returns.

    On a full queue it raises `QueueFullError`, or drops with `on_full="drop"`. It cannot wait to
    see whether storage is back, so it reports a storage failure as a warning, not as `WriteError`.
    """

    _waits = False


class EventWriter(_SyncMethods):
    """The sync twin of `AsyncEventWriter`: a call blocks where that one suspends.

    The write methods have that class's arguments and errors.
    The file is made at the first write, and `with` reports an unusable directory at once. The
    writer is safe from any thread, and from signal handlers.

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

    _waits = True

    def __init__(
        self,
        logdir: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> None:
        config = combine(EventWriterConfig, config, settings)
        self._handle = EventLog.in_directory(logdir, Naming(), config)

    @classmethod
    def create(
        cls,
        path: Location,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to exactly this file.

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
        log.start_blocking(make_file=True)
        return cls._on(log)

    @classmethod
    def from_prefix(
        cls,
        prefix: Location,
        suffix: str = "",
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to `<prefix>.out.tfevents.<microseconds>.<host><suffix>`.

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
        log.start_blocking(make_file=True)
        return cls._on(log)

    @classmethod
    def from_writer(
        cls,
        stream: Writable,
        config: EventWriterConfig | None = None,
        **settings: Unpack[EventWriterSettings],
    ) -> Self:
        """Write to a binary stream, from the writer's thread. It stays the caller's to close.

        A stream that has failed stays failed.

        Args:
            stream: A binary file, or anything with a blocking `write`.
            config: An `EventWriterConfig`.
            **settings: Its fields, which win, but for those of files and of URLs.

        Raises:
            InvalidValueError: It is not such a stream, or a setting means nothing here.
        """
        config = combine(EventWriterConfig, config, settings)
        return cls._on(EventLog.on_stream(stream, BlockingStreamSink, config))

    @property
    def nowait(self) -> NoWaitWriter:
        """The same `write_*` methods for code that cannot wait: they queue and return."""
        return NoWaitWriter._on(self._handle)

    @property
    def path(self) -> Path | None:
        """The current file, or None before there is one."""
        return self._handle.path

    def stats(self) -> WriterStats:
        """How many events are written, dropped and pending, and how often storage has failed."""
        return self._handle.stats()

    def flush(self, *, durable: bool = False) -> None:
        """Wait until every earlier call is stored.

        Args:
            durable: Also make the events safe from a power loss, and upload them to a URL.

        Raises:
            WriteError: Storage is failing. The events are still queued.
        """
        self._handle.flush_blocking(durable=durable)

    def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        Raises:
            WriteError: Storage made no progress for `close_timeout`, or failed for good. The
                message says how many events were lost.
        """
        EventLog.close_blocking(self._handle)

    def __enter__(self) -> Self:
        self._handle.start_blocking(make_file=False)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
