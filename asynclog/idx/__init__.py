"""IDX, the array format of MNIST. It has nothing to do with RecordIO's `.idx` index."""

from asynclog.idx._files import mmap_idx, parse_magic, read_idx, write_idx
from asynclog.idx._mnist import load_mnist

__all__ = ["load_mnist", "mmap_idx", "parse_magic", "read_idx", "write_idx"]
