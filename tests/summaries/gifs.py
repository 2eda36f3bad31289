import io

import numpy as np
from PIL import Image, ImageSequence


def play(logged_image):
    """The RGB frames of a logged GIF, and the milliseconds that each one shows."""
    gif = Image.open(io.BytesIO(logged_image.data))
    assert (gif.format, gif.info["loop"]) == ("GIF", 0)
    frames, durations = [], []
    for frame in ImageSequence.Iterator(gif):
        frames.append(np.asarray(frame.convert("RGB")))
        durations.append(frame.info["duration"])
    return np.stack(frames), durations
