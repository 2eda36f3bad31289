"""PyTorch's `SummaryWriter`. Each `add_*` method hands its arguments on to one of our kinds."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsInt

from asynclog._events import add_arguments as arguments
from asynclog._events.file_writer import FileWriter
from asynclog._events.log import EventLog
from asynclog._events.naming import Naming
from asynclog._io import urls
from asynclog._io.keys import guarded
from asynclog._io.streams import ClosedOnExit
from asynclog._io.urls import Location
from asynclog._summaries import (
    audio,
    binned_histogram,
    embedding,
    graph,
    histogram,
    hparams,
    image,
    mesh,
    montage,
    pr_curve,
    scalar,
    scalar_forms,
    text,
)
from asynclog._summaries import layout as layouts
from asynclog._summaries import tensor as tensors
from asynclog._summaries.draft import Draft, check_tag, show
from asynclog._summaries.inputs import pixels
from asynclog._util.warn import warn
from asynclog.config import EventWriterConfig
from asynclog.errors import AsynclogWarning, QueueFullError, WriteError

# A log that cannot be stored must not end the training.
_CONFIG = EventWriterConfig(on_error="warn")


def _taking_onnx_model_file(method: Callable[..., None]) -> Callable[..., None]:
    """Accept tensorboardX's name for `prototxt`, and keep PyTorch's signature."""

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> None:
        if "onnx_model_file" in kwargs:
            args = *args, kwargs.pop("onnx_model_file")
        method(*args, **kwargs)

    return call


class SummaryWriter(ClosedOnExit):
    """A drop-in for `torch.utils.tensorboard.SummaryWriter`, and for tensorboardX's usual calls.

    On a healthy disk a scalar is in the file when its call returns. The call waits at most 0.5 ms
    for that, or 0.25 s for the scalar that makes the file. Other kinds are queued and encoded at
    once. Beyond that, a call blocks only while the queue is full. Input that cannot be written,
    and storage that fails, give an `AsynclogWarning` and no exception.

    In every method, `tag` is the chart's name, in which `/` groups charts. `global_step` is a whole
    number, by default 0. `walltime` is in seconds since 1970, by default now.

    Args:
        log_dir: The run's directory, as a path or a URL; by default `runs/<time>_<host>`.
        comment: Added to that default name.
        purge_step: Has TensorBoard's Python loader hide all points from this step on. A resume
            does not need it.
        max_queue: Has no effect: the queue is bounded in bytes.
        flush_secs: Has no effect: every event is written as soon as it can be.
        filename_suffix: The end of the event files' names.
        logdir: tensorboardX's word for `log_dir`.
        write_to_disk: False makes every call do nothing.

    Raises:
        OSError: The directory cannot be made.
    """

    def __init__(
        self,
        log_dir: Location | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        logdir: Location | None = None,
        write_to_disk: bool = True,
    ) -> None:
        log_dir = logdir or log_dir or arguments.default_log_dir(comment)
        self.log_dir = self.logdir = guarded(log_dir)
        self.purge_step = purge_step
        self.max_queue = max_queue  # has no effect: the queue is bounded in bytes
        self.flush_secs = flush_secs
        self.filename_suffix = filename_suffix

        # All other state is in `file_writer`, so that a subclass is free to use any private name.
        config = dataclasses.replace(
            _CONFIG,
            enabled=bool(write_to_disk),
            purge_step=None if purge_step is None else int(purge_step),
        )
        naming = Naming(suffix=filename_suffix or "")
        location = _location(self.log_dir)
        self.file_writer = FileWriter(location, EventLog.in_directory(location, naming, config))
        self.file_writer.make_directory()
        self.all_writers = {self.file_writer.get_logdir(): self.file_writer}

    def __getstate__(self) -> dict[str, Any]:
        runs = [run.as_plain_data() for run in list(self.all_writers.values())]
        return vars(self) | {"file_writer": self.file_writer.get_logdir(), "all_writers": runs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["file_writer"], str):
            self.all_writers = FileWriter.from_plain_data(state["all_writers"])
            self.file_writer = self.all_writers[state["file_writer"]]

    def get_logdir(self) -> Location:
        """The log directory, as it was given."""
        return self.log_dir

    def flush(self) -> None:
        """Wait until the operating system has every earlier event. Free when none is pending."""
        for run in list(self.all_writers.values()):
            run.flush()

    def close(self) -> None:
        """Store what is pending and let go of the files. A later write opens a new one."""
        FileWriter.close_together(list(self.all_writers.values()))

    def _get_file_writer(self) -> FileWriter:
        """Private in PyTorch too, but Lightning calls it."""
        return self.file_writer

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
        *,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        """Write one number.

        Args:
            scalar_value: A number or an array of one element, stored as a float32.
            new_style: Store it as a tensor.
            double_precision: With `new_style`, store a float64, which the default loader hides.
            display_name: Another name for the chart.
            summary_description: Markdown that describes it.
        """
        run = self.file_writer
        try:
            is_plain = not (new_style or double_precision or display_name or summary_description)
            if is_plain and walltime is None and type(global_step) is int:
                return run.write_scalar(tag, global_step, scalar_value)
        except (AsynclogWarning, QueueFullError, WriteError):
            raise
        except Exception:
            pass  # the longer way reopens, converts or warns

        form = None
        with run.lenient(tag, "this scalar's options were left out"):
            options = new_style, double_precision, display_name, summary_description
            form = arguments.scalar_form(*options)
        if form is None:
            return run.write(scalar.KIND, tag, global_step, walltime, None, scalar_value)
        inputs = arguments.number(scalar_value), *form
        return run.write(scalar.KIND, tag, global_step, walltime, scalar_forms.draft, *inputs)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
    ) -> None:
        """Draw several lines in one chart. Each is a sub-run, `<main_tag>_<key>`.

        Args:
            main_tag: The chart's name.
            tag_scalar_dict: The name and the number of each line.
        """
        lenient = self.file_writer.lenient
        walltime = time.time() if walltime is None else walltime
        with lenient(main_tag, "these scalars were not written"):
            main_tag = check_tag(main_tag)
            for key in arguments.keys(tag_scalar_dict, "tag_scalar_dict"):
                with lenient(main_tag, "this scalar was not written"):
                    value = tag_scalar_dict[key]
                    run = _sub_run(self, arguments.scalars_run(main_tag, key), is_shared=True)
                    self.file_writer.lines[main_tag, str(key)] = run
                    run.write(scalar.KIND, main_tag, global_step, walltime, None, value)

    def export_scalars_to_json(self, path: str | os.PathLike[str]) -> None:
        """As in tensorboardX: the `[wall time, step, value]` points of each `add_scalars` line.

        Args:
            path: The file to write.

        Raises:
            OSError: It cannot be written.
        """
        lines = dict(self.file_writer.lines)
        if not self.file_writer.enabled:
            warn("export_scalars_to_json exports nothing: write_to_disk=False keeps no points")
            lines = {}
        points = {
            os.path.join(self.log_dir, main_tag, key): run.read_scalars(main_tag)
            for (main_tag, key), run in lines.items()
        }
        with open(path, "w", encoding="utf-8") as file:
            json.dump(points, file)

    def add_hparams(
        self,
        hparam_dict: Any,
        metric_dict: Any,
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: Any = None,
        *,
        name: str | None = None,
    ) -> None:
        """Write a row of the HParams table as a sub-run; with `run_name="."`, into this run.

        Without `global_step`, a metric that has a curve in that run becomes its last point.

        Args:
            hparam_dict: A mapping, a dataclass or a namespace, which may nest.
            metric_dict: Tags and their final numbers.
            hparam_domain_discrete: For some of the hparams, a list of their possible values.
            run_name: The sub-run's name; by default the time.
            global_step: The step of the metrics.
            name: tensorboardX's word for `run_name`.
        """
        own = self.file_writer
        if not own.enabled:
            return
        if type(hparam_domain_discrete) is str:  # tensorboardX has (name, global_step) here
            global_step = global_step if run_name is None else run_name
            hparam_domain_discrete, run_name = None, hparam_domain_discrete

        metrics = {}
        with own.lenient(None, "these metrics were not written"):
            for key in [] if metric_dict is None else arguments.keys(metric_dict, "metric_dict"):
                with own.lenient(key, "this metric was not written"):
                    metrics[key if key == "" else check_tag(key)] = metric_dict[key]

        run, steps = None, {}
        with own.lenient(None, "the time is used in place of run_name"):
            if wanted := str(run_name or name or ""):
                run = _sub_run(self, path := arguments.storable_run(wanted))
                if path != wanted:
                    own.warn(None, f"run_name={show(wanted)} is no folder name; it is {show(path)}")
                if global_step is None:
                    steps = run.steps_after(list(metrics))
        run = run or _sub_run(self, arguments.default_hparams_run())

        with own.lenient(None, "these hparams were not written"):
            values = hparams.flatten(
                hparam_dict, lambda why: own.warn(why, f"{why}; it was left out")
            )
            draft = hparams.finished_draft(values, metrics, None)
            if hparam_domain_discrete is not None:
                with own.lenient(None, "hparam_domain_discrete was left out"):
                    draft = hparams.finished_draft(values, metrics, hparam_domain_discrete)
            run.write(hparams.KIND, None, global_step, None, lambda _: draft)
        for tag, value in metrics.items():
            run.write(scalar.KIND, tag, steps.get(tag, global_step), None, None, value)
        if run is not self.file_writer:  # a sweep must not keep a file open for each trial
            run.close()
            self.all_writers.pop(run.get_logdir(), None)

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Make the layout one chart, of the tags that match these patterns.

        Args:
            tags: Regular expressions.
            category: The heading above the chart.
            title: The chart's title.
        """
        with self.file_writer.lenient(None, "this layout was not written"):
            self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Make the layout one chart, of three tags: a value, its lower and its upper bound.

        Args:
            tags: The three tags, in that order.
            category: The heading above the chart.
            title: The chart's title.
        """
        with self.file_writer.lenient(None, "this layout was not written"):
            self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Arrange scalars: `{category: {title: ["Multiline" or "Margin", tags]}}`.

        Args:
            layout: "Multiline" takes regular expressions, and "Margin" a value and its two bounds.
        """
        self.file_writer.write(
            layouts.KIND, None, None, None, lambda _: layouts.draft(arguments.charts(layout))
        )

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Write an image: floats from 0 to 1, or integers from 0 to 255.

        Args:
            img_tensor: An array with 1 to 4 channels, or a PIL image.
            dataformats: The order of the axes, such as "CHW", "HWC" or "HW".
        """
        self.file_writer.write(
            image.KIND, tag, global_step, walltime, arguments.grid_draft, img_tensor, dataformats
        )

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Write a batch of images as one grid, eight to a row.

        Args:
            img_tensor: An array, or a list of images of one size. Floats from 0 to 1, or integers
                from 0 to 255.
            dataformats: The order of the axes, such as "NCHW" or "NHWC".
        """
        self.file_writer.write(
            image.KIND, tag, global_step, walltime, arguments.grid_draft, img_tensor, dataformats
        )

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        """Write an image with boxes on it, each (left, top, right, bottom) in pixels.

        Args:
            img_tensor: An array with 1 to 4 channels. Floats from 0 to 1, or integers from 0 to
                255.
            box_tensor: Of shape (N, 4).
            rescale: A factor above 0, for the image with its boxes.
            dataformats: The order of the axes, such as "CHW" or "HWC".
            labels: A text for each box.
        """
        scale: Any = rescale
        if type(scale) is str:  # tensorboardX has (dataformats, labels) here
            labels = labels if type(dataformats) is str else dataformats
            scale, dataformats = 1, scale

        def make_draft(tag: str) -> Draft:
            batch = arguments.pictures(tag, img_tensor, dataformats)
            return montage.boxes_draft(tag, batch, box_tensor, labels, scale)

        self.file_writer.write(image.KIND, tag, global_step, walltime, make_draft)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: SupportsInt | None = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Write a matplotlib figure, or a list of them as a grid.

        Args:
            figure: It is drawn at its own size, on the caller's thread.
            close: Whether to close it in pyplot afterwards.
        """
        figures = figure if issubclass(type(figure), list) else [figure]
        inputs = figures, "NHWC", "the order "
        self.file_writer.write(
            image.KIND, tag, global_step, walltime, arguments.grid_draft, *inputs
        )
        with self.file_writer.lenient(tag, "the figure was not closed"):
            if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
                for item in figures:
                    if isinstance(item, pyplot.Figure):
                        pyplot.close(item)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: SupportsInt | None = None,
        fps: float = 4,
        walltime: float | None = None,
        dataformats: str = "NTCHW",
    ) -> None:
        """Write a batch of clips, side by side, as an animated GIF.

        Args:
            vid_tensor: An array of five axes. Floats from 0 to 1, or integers from 0 to 255.
            fps: Frames a second, from 0.01 to 10,000.
            dataformats: The order of the axes; T is time.
        """
        inputs = vid_tensor, fps, dataformats
        self.file_writer.write(
            image.KIND, tag, global_step, walltime, arguments.video_draft, *inputs
        )

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: SupportsInt | None = None,
        sample_rate: float = 44100,
        walltime: float | None = None,
    ) -> None:
        """Write sound: floats from -1 to 1, or integer PCM.

        Args:
            snd_tensor: Of shape (N,), (1, N) or (N, C), with up to 8 channels.
            sample_rate: In Hz.
        """
        inputs = snd_tensor, sample_rate
        self.file_writer.write(
            audio.KIND, tag, global_step, walltime, arguments.audio_draft, *inputs
        )

    def add_tensor(
        self,
        tag: str,
        tensor: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
    ) -> None:
        """Write an array bit for bit. No dashboard shows it.

        Args:
            tag: The name to read it back by.
            tensor: Booleans or numbers, of any shape.
        """
        self.file_writer.write(tensors.KIND, tag, global_step, walltime, tensors.draft, tensor)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: SupportsInt | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Write a distribution.

        Args:
            values: Real numbers of any shape. NaN and infinity are left out.
            bins: "tensorflow" for PyTorch's edges, which grow by a tenth each. Or a count up to
                1,000,000, ascending edges, or the name of a rule of `numpy.histogram`.
            max_bins: Merge neighbouring buckets down to about this many.
        """
        self.file_writer.write(
            histogram.KIND,
            tag,
            global_step,
            walltime,
            binned_histogram.draft,
            values,
            bins,
            max_bins,
        )

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
    ) -> None:
        """Write a histogram that is already counted: one right edge and one count a bucket.

        Args:
            min: The smallest value.
            max: The largest value.
            num: How many there were.
            sum: Their sum.
            sum_squares: The sum of their squares.
            bucket_limits: The right edges, ascending.
            bucket_counts: The count of each bucket.
        """
        statistics = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
        inputs = statistics, bucket_limits, bucket_counts
        self.file_writer.write(
            histogram.KIND, tag, global_step, walltime, arguments.histogram_draft, *inputs
        )

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
    ) -> None:
        """Write Markdown, under the tag `<tag>/text_summary`.

        Args:
            text_string: At most 2**26 characters.
        """
        with self.file_writer.lenient(tag, "this text was not written"):
            tag = f"{tag}/text_summary"
            self.file_writer.write(
                text.KIND, tag, global_step, walltime, text.draft, text_string, True
            )

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Trace a PyTorch model and write its graph. Needs torch and tensorboard.

        Args:
            model: A `torch.nn.Module`.
            input_to_model: A tensor, or a tuple of them, to run it on.
            verbose: Print the graph too.
            use_strict_trace: Passed to `torch.jit.trace` as `strict`.

        Raises:
            ImportError: One of the two is missing.
        """
        from torch.utils.tensorboard._pytorch_graph import graph as trace

        def make_draft(_: None) -> Draft:
            return graph.draft(trace(model, input_to_model, verbose, use_strict_trace)[0])

        self.file_writer.write(graph.KIND, None, None, None, make_draft)

    @_taking_onnx_model_file
    def add_onnx_graph(self, prototxt: str | os.PathLike[str]) -> None:
        """Write the graph of an ONNX file. Needs torch, onnx and tensorboard.

        Args:
            prototxt: The file's path; `onnx_model_file` is accepted too.

        Raises:
            ImportError: One of the three is missing.
        """
        from torch.utils.tensorboard._onnx_graph import load_onnx_graph

        self.file_writer.write(
            graph.KIND, None, None, None, lambda _: graph.draft(load_onnx_graph(prototxt))
        )

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: SupportsInt | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Write vectors for the Projector, with labels and with thumbnails in NCHW order.

        Args:
            mat: Of shape (N, D).
            metadata: A label, or a row of labels, for each point.
            label_img: N thumbnails. Floats from 0 to 1, or integers from 0 to 255.
            tag: The embedding's name.
            metadata_header: The headings, if `metadata` has rows.
        """

        def make_draft(tag: str) -> Draft:
            images = label_img
            if images is not None:
                images = arguments.pictures(tag, images, "NCHW", "label_img as ")
            columns, value_range = metadata_header or None, pixels.RangeRule.MASK_OR_USUAL
            return embedding.draft(tag, mat, metadata, columns, images, "NHWC", value_range)

        self.file_writer.write(embedding.KIND, tag, global_step, None, make_draft)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: SupportsInt | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Write the precision-recall curve of binary labels and predictions from 0 to 1.

        Args:
            labels: Booleans, or 0 and 1, of any shape.
            predictions: Probabilities of the same shape.
            num_thresholds: From 2 to 100,000.
            weights: Not negative, and broadcast to that shape.
        """
        inputs = labels, predictions, num_thresholds, weights
        self.file_writer.write(pr_curve.KIND, tag, global_step, walltime, pr_curve.draft, *inputs)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: SupportsInt | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Write a curve that is already counted. Its length is the number of thresholds.

        Args:
            true_positive_counts: One for each threshold, as are the next five.
            false_positive_counts: Negatives at or above the threshold.
            true_negative_counts: Negatives below it.
            false_negative_counts: Positives below it.
            precision: From 0 to 1.
            recall: From 0 to 1.
            num_thresholds: Has no effect.
            weights: Has no effect.
        """
        positives = true_positive_counts, false_positive_counts
        rows = *positives, true_negative_counts, false_negative_counts, precision, recall
        self.file_writer.write(
            pr_curve.KIND, tag, global_step, walltime, pr_curve.ready_draft, rows
        )

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
    ) -> None:
        """Write meshes or point clouds, of shape (B, N, 3).

        Args:
            vertices: The points.
            colors: RGB for each point, from 0 to 255.
            faces: Triangles of shape (B, F, 3), as indices of points.
            config_dict: The viewer's camera, lights and material, in the terms of three.js.
        """
        inputs = vertices, faces, colors, config_dict
        self.file_writer.write(mesh.KIND, tag, global_step, walltime, mesh.draft, *inputs)


def _sub_run(writer: SummaryWriter, path: str, *, is_shared: bool = False) -> FileWriter:
    """The run at this path from the log directory: `.` is the writer's own."""
    root = writer.file_writer.get_logdir()
    if not urls.is_url(root):
        location = str(Path(root, os.path.normpath(path)))
    else:
        location = root if path.strip("/") == "." else urls.join(root, path)
    return writer.all_writers.get(location) or writer.all_writers.setdefault(
        guarded(location), writer.file_writer.another_run(location, is_shared=is_shared)
    )


def _location(log_dir: Location) -> str:
    """Fixed now, so that a later `chdir` moves no sub-run."""
    if urls.is_url(log_dir):
        return urls.as_url(log_dir).rstrip("/")
    # Not `abspath`, which takes `link/..` for the link's own folder.
    return str(Path(os.path.expanduser(log_dir)).absolute())
