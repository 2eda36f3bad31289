"""A fork during an import on another thread leaves the child with a lock that is held for ever."""

import os

import pytest

from tests.support.programs import run

PROGRAM = """
import pathlib, threading, warnings
import numpy as np

class Watch:
    def find_spec(self, name, *_):
        if threading.current_thread() is not threading.main_thread():
            imported.append(name)

values = np.arange(2 * 16 * 16 * 4.0).reshape(2, 16, 16, 4) % 251 / 200
values[0, 0, 0, 0] = np.nan
flat, gray, rgb = values.ravel(), values[..., 0], values[..., :3]

def picture(mode):
    from PIL import Image
    return Image.new(mode, (600, 600))

def opened(mode, format):
    picture(mode).save(folder + ".image", format)
    from PIL import Image
    return Image.open(folder + ".image")

def resumed_embedding(config):
    pathlib.Path(folder, "projector_config.pbtxt").write_text(config)
    events.write_embedding("é", 0, gray[0], labels=["é"] * 16)

calls = [
    'events.write_histogram("a", 0, np.tile(flat, 9))',
    'events.write_image_list("a", 0, values)',
    'events.write_image_list("a", 0, values, format="jpeg")',
    'events.write_image("a", 0, picture("LAB"))',
    'events.write_image("a", 0, opened("P", "PNG"))',
    'events.write_image("a", 0, opened("CMYK", "JPEG"))',
    'events.write_image("a", 0, opened("P", "GIF"))',
    'events.write_image("a", 0, opened("I;16", "TIFF"))',
    'events.write_video("a", 0, [picture("L"), picture("RGB")], fps=4)',
    'events.write_video("a", 0, values, fps=99)',
    'events.write_video("a", 0, np.random.default_rng(0).random((3, 32, 32, 3)), fps=4)',
    'events.write_video("a", 0, gray, fps=4)',
    'events.write_audio("a", 0, flat, sample_rate=8000)',
    'events.write_tensor("a", 0, values)',
    'events.write_text("a", 0, "é" + chr(0xD800), markdown=False)',
    'events.write_table("a", 0, gray[0])',
    'events.write_hparams({"a": 1})',
    'events.write_pr_curve("a", 0, flat > 1, flat / 2)',
    'events.write_mesh("a", 0, rgb[0], colors=rgb[0], faces=[[0, 1, 2]])',
    'events.write_embedding("a", 0, np.eye(2), images=np.zeros((2, 5, 5000)))',
    r'''resumed_embedding(r'embeddings { tensor_name: "\\303\\251" }')''',
    'resumed_embedding("damaged {")',
    'events.write_layout({"a": {"b": ["c"]}})',
    'summaries.add_scalar("a", 1, 0, new_style=True)',
    'summaries.add_images("a", values, dataformats="NHWC")',
    'summaries.add_image_with_boxes("a", gray[:1], [[1, 1, 9, 9]], rescale=2, labels=["é"])',
    'summaries.add_video("a", values[None], dataformats="NTHWC")',
    'summaries.add_pr_curve_raw("a", *[[1, 1]] * 6)',
    *(
        f'summaries.add_histogram("a", flat, bins={bins!r}, max_bins=3)'
        for bins in ("tensorflow", "auto", "doane", "fd", "scott", "stone", 9, [0, 1, 2])
    ),
]
warnings.simplefilter("ignore")
sys.meta_path.insert(0, Watch())
for index, call in enumerate(calls):
    if not os.fork():  # so that no call profits from the imports of another
        folder, imported = f"{logdir}/{index}", []
        with EventWriter(folder) as events, SummaryWriter(folder + "s") as summaries:
            events.write_scalar("first", 0, 1)
            eval(call)
        tags = {value.tag for run in (folder, folder + "s") for value in read_values(run)}
        stored = os.path.exists(f"{folder}/00000") or tags != {"first"}
        print(*((call, imported) if imported or not stored else ["fine"]), flush=True)
        os._exit(0)
    os.wait()
print(len(calls))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_encoding_imports_nothing(tmp_path):
    output, errors = run(tmp_path, PROGRAM, tmp_path / "logs")
    *lines, count = output.splitlines()
    assert lines == ["fine"] * int(count), errors
