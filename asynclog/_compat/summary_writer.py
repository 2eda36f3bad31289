"""PyTorch's `SummaryWriter`. Each `add_*` method hands its arguments on to one of our kinds."""

from __future__ import annotations

from typing import Any

from asynclog._compat import arguments
from asynclog._compat.file_writer import FileWriter
from asynclog._compat.media_methods import MediaMethods
from asynclog._compat.scalar_methods import ScalarMethods
from asynclog._events.meta import Step
from asynclog._events.sync_writer import EventWriter
from asynclog._summaries import binned_histogram, pr_curve
from asynclog._summaries.draft import Draft


class SummaryWriter(ScalarMethods, MediaMethods):
    """A drop-in for `torch.utils.tensorboard.SummaryWriter`, and for tensorboardX's usual calls.

    A call queues its event and returns; it blocks only while the queue is full. Input that cannot
    be written, and storage that fails, give an `AsynclogWarning` and no exception.
    """

    def add_tensor(
        self, tag: str, tensor: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Write an array bit for bit. No dashboard shows it."""
        self.file_writer.write(
            "tensor",
            tag,
            global_step,
            walltime,
            lambda events, tag, step: events.write_tensor(tag, step, tensor),
        )

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Write a distribution. `bins` is "tensorflow", or what `numpy.histogram` takes."""
        self.file_writer.write_draft(
            "histogram",
            tag,
            global_step,
            walltime,
            lambda tag: binned_histogram.draft(tag, values, bins, max_bins),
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
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Write a histogram that is already counted: one right edge and one count a bucket."""
        statistics = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}

        def write(events: EventWriter, tag: str, step: Step) -> None:
            histogram = arguments.histogram(tag, statistics, bucket_limits, bucket_counts)
            events.write_histogram(tag, step, histogram)

        self.file_writer.write("histogram", tag, global_step, walltime, write)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        """Write Markdown, under the tag `<tag>/text_summary`."""
        self.file_writer.write(
            "text",
            f"{tag}/text_summary",
            global_step,
            walltime,
            lambda events, tag, step: events.write_text(tag, step, text_string),
        )

    def add_graph(
        self,
        model: Any,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Trace a PyTorch model and write its graph. Needs torch and tensorboard."""
        from torch.utils.tensorboard._pytorch_graph import graph

        _write_graph(self.file_writer, graph(model, input_to_model, verbose, use_strict_trace)[0])

    def add_onnx_graph(self, prototxt: Any) -> None:
        """Write the graph of an ONNX file. Needs torch, onnx and tensorboard."""
        from torch.utils.tensorboard._onnx_graph import load_onnx_graph

        _write_graph(self.file_writer, load_onnx_graph(prototxt))

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Any = None,
    ) -> None:
        """Write vectors for the Projector, with labels and with thumbnails in NCHW order."""

        def write(events: EventWriter, tag: str, step: Step) -> None:
            images, value_range = (
                (None, None) if label_img is None else arguments.pictures(tag, label_img, "NCHW")
            )
            events.write_embedding(
                tag,
                step,
                mat,
                labels=metadata,
                columns=metadata_header or None,
                images=images,
                layout="NHWC",
                value_range=value_range,
            )

        self.file_writer.write("embedding", tag, global_step, None, write)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Write the precision-recall curve of binary labels and predictions from 0 to 1."""

        def make_draft(tag: str) -> Draft:
            return pr_curve.draft(tag, labels, predictions, num_thresholds, weights)

        self.file_writer.write_draft("pr_curve", tag, global_step, walltime, make_draft)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Write a curve that is already counted. Its length is the number of thresholds."""
        positives = true_positive_counts, false_positive_counts
        rows = *positives, true_negative_counts, false_negative_counts, precision, recall
        self.file_writer.write_draft(
            "pr_curve", tag, global_step, walltime, lambda tag: pr_curve.ready_draft(tag, rows)
        )

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Any = None,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Write meshes or point clouds, of shape (B, N, 3)."""

        def write(events: EventWriter, tag: str, step: Step) -> None:
            events.write_mesh(tag, step, vertices, faces=faces, colors=colors, config=config_dict)

        self.file_writer.write("mesh", tag, global_step, walltime, write)


def _write_graph(run: FileWriter, graph_def: Any) -> None:
    run.write("graph", None, None, None, lambda events, *_: events.write_graph(graph_def))
