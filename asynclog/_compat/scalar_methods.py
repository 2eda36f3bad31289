"""The methods of `SummaryWriter` for scalars, their charts and hparams."""

from __future__ import annotations

import json
import os
import time
from functools import partial
from typing import Any

from asynclog._compat import arguments
from asynclog._compat.file_writer import FileWriter
from asynclog._compat.runs import Runs, sub_run
from asynclog._summaries import hparams, scalar_forms
from asynclog._summaries.draft import check_tag
from asynclog._warn import warn
from asynclog.errors import InvalidValueError, WriterClosedError


class ScalarMethods(Runs):
    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
        *,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        """Write one number."""
        if new_style or display_name or summary_description:
            dtype = ("float64" if double_precision else "float32") if new_style else None
            make_draft = partial(
                scalar_forms.draft,
                value=arguments.number(scalar_value),
                tensor_dtype=dtype,
                display_name=display_name,
                description=summary_description,
            )
            return self.file_writer.write_draft("scalar", tag, global_step, walltime, make_draft)
        if walltime is None and type(global_step) is int:
            try:
                return self.file_writer.events.write_scalar(tag, global_step, scalar_value)
            except (InvalidValueError, WriterClosedError):
                pass  # the longer way reopens, converts or warns
        return _write_scalar(self.file_writer, tag, scalar_value, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Any,
        global_step: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Draw several lines in one chart. Each is a sub-run, `<main_tag>_<key>`."""
        try:
            main_tag = check_tag(main_tag)
            lines = arguments.mapping(tag_scalar_dict, "tag_scalar_dict")
        except InvalidValueError as error:
            return self.file_writer.warn(main_tag, f"{error}; these scalars were not written")
        walltime = time.time() if walltime is None else walltime
        for key, value in lines.items():
            run = sub_run(self, arguments.scalars_run(main_tag, key))
            self.file_writer.lines[main_tag, str(key)] = run
            _write_scalar(run, main_tag, value, global_step, walltime)

    def export_scalars_to_json(self, path: str | os.PathLike[str]) -> None:
        """As in tensorboardX: the `[wall time, step, value]` points of each `add_scalars` line."""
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
        """Write a row of the HParams table as a sub-run; with `run_name="."`, into this run."""
        try:
            metrics = arguments.mapping(metric_dict or {}, "metric_dict")
            draft = hparams.finished_draft(
                hparams.flatten(hparam_dict), metrics, hparam_domain_discrete
            )
        except InvalidValueError as error:
            return self.file_writer.warn(None, f"{error}; these hparams were not written")
        run = sub_run(self, str(run_name or name or time.time()))
        run.write_draft("hparams", None, global_step, None, lambda _: draft)
        for tag, value in metrics.items():
            _write_scalar(run, tag, value, global_step, None)
        if run is not self.file_writer:  # a sweep must not keep a file open for each trial
            run.close()
            self.all_writers.pop(run.get_logdir(), None)

    def add_custom_scalars_multilinechart(
        self, tags: Any, category: str = "default", title: str = "untitled"
    ) -> None:
        """Make the layout one chart, of the tags that match these patterns."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Any, category: str = "default", title: str = "untitled"
    ) -> None:
        """Make the layout one chart, of three tags: a value, its lower and its upper bound."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_custom_scalars(self, layout: Any) -> None:
        """Arrange scalars: `{category: {title: ["Multiline" or "Margin", tags]}}`."""
        self.file_writer.write(
            "layout",
            None,
            None,
            None,
            lambda events, *_: events.write_layout(arguments.charts(layout)),
        )


def _write_scalar(run: FileWriter, tag: str, value: Any, step: Any, walltime: Any) -> None:
    number = arguments.number(value)
    run.write(
        "scalar",
        tag,
        step,
        walltime,
        lambda events, tag, step: events.write_scalar(tag, step, number),
    )
