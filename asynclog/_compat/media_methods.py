"""The methods of `SummaryWriter` for images, video and sound."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from asynclog._compat import arguments
from asynclog._compat.runs import Runs
from asynclog._events.meta import Step
from asynclog._events.sync_writer import EventWriter
from asynclog._summaries import montage, video
from asynclog._summaries.arrays import as_real_array
from asynclog._summaries.draft import Draft


class MediaMethods(Runs):
    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Write an image: floats from 0 to 1, or integers from 0 to 255."""
        self.__add_grid(tag, img_tensor, global_step, walltime, dataformats)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Write a batch of images as one grid, eight to a row."""
        self.__add_grid(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        """Write an image with boxes on it, each (left, top, right, bottom) in pixels."""

        def make_draft(tag: str) -> Draft:
            batch, value_range = arguments.pictures(tag, img_tensor, dataformats)
            return montage.boxes_draft(tag, batch, value_range, box_tensor, labels, rescale)

        self.file_writer.write_draft("image", tag, global_step, walltime, make_draft)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Write a matplotlib figure, or a list of them as a grid."""
        figures = figure if isinstance(figure, list) else [figure]
        self.__add_grid(tag, figures, global_step, walltime, "NHWC")
        if close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            for item in figures:
                if isinstance(item, pyplot.Figure):
                    pyplot.close(item)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
        dataformats: str = "NTCHW",
    ) -> None:
        """Write a batch of clips, side by side, as an animated GIF."""

        def make_draft(tag: str) -> Draft:
            clips = as_real_array(tag, vid_tensor)
            return video.grid_draft(tag, clips, fps, dataformats, arguments.mask_range(clips))

        self.file_writer.write_draft("video", tag, global_step, walltime, make_draft)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Any = None,
        sample_rate: float = 44100,
        walltime: float | None = None,
    ) -> None:
        """Write sound: floats from -1 to 1, or integer PCM."""

        def write(events: EventWriter, tag: str, step: Step) -> None:
            samples = arguments.samples(tag, snd_tensor)
            rate: Any = np.rint(as_real_array(tag, sample_rate))
            events.write_audio(tag, step, samples, sample_rate=rate)

        self.file_writer.write("audio", tag, global_step, walltime, write)

    def __add_grid(self, tag: str, images: Any, step: Any, walltime: Any, dataformats: str) -> None:
        def make_draft(tag: str) -> Draft:
            return montage.grid_draft(tag, *arguments.pictures(tag, images, dataformats))

        self.file_writer.write_draft("image", tag, step, walltime, make_draft)
