"""MXNet's RecordIO files and insightface's datasets, without mxnet or OpenCV.

Replace `from mxnet import recordio` with `from asynclog import recordio`.
"""

from asynclog._util.pickles import publish as _publish
from asynclog.recordio._builder import RecBuilder
from asynclog.recordio._dataset import ImageRecordDataset
from asynclog.recordio._files import MXIndexedRecordIO, MXRecordIO
from asynclog.recordio._header import IRHeader, pack, unpack
from asynclog.recordio._images import pack_img, unpack_img
from asynclog.recordio._rebuild import build_index

__all__ = [
    "IRHeader",
    "ImageRecordDataset",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "RecBuilder",
    "build_index",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]

_publish(__name__, *map(globals().get, __all__))
