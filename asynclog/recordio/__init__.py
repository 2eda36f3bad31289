"""MXNet's RecordIO files and insightface's datasets, without mxnet or OpenCV.

Replace `from mxnet import recordio` with `from asynclog import recordio`.
"""

from asynclog.recordio._images import pack_img, unpack_img
from asynclog.recordio.datasets import ImageRecordDataset, RecBuilder
from asynclog.recordio.files import MXIndexedRecordIO, MXRecordIO, build_index
from asynclog.recordio.header import IRHeader, pack, unpack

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
