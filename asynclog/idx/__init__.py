"""IDX, the array format of MNIST. It has nothing to do with RecordIO's `.idx` index."""

from asynclog.idx._header import parse_magic
from asynclog.idx._mnist import load_mnist
from asynclog.idx._reading import mmap_idx, read_idx
from asynclog.idx._writing import write_idx

__all__ = ["load_mnist", "mmap_idx", "parse_magic", "read_idx", "write_idx"]
