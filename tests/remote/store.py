"""An fsspec back end, `store://`, that keeps objects in a local folder and fails on demand."""

import threading
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from asynclog import read_events


class Store:
    """One test's bucket, and a record of what was asked of it."""

    def __init__(self, folder):
        self.folder = folder
        self.url = f"store://{folder}"
        self.error = None  # raised by every request
        self.refuses_uploads = False
        self.lost_answers = 0  # uploads that get through and still report a failure
        self.gate = threading.Event()  # uploads wait for this
        self.gate.set()
        self.held_back = ""  # ...if their names have this in them
        self.in_flight = None
        self.uploads = []  # (name, size)
        self.requests = 0
        self.options = None

    def go_down(self):
        self.error = ConnectionError("the store is down")

    def come_back(self):
        self.error = None

    def request(self):
        self.requests += 1
        if (error := self.error) is not None:
            raise error


class StoreFileSystem(LocalFileSystem):
    protocol = "store"
    cachable = False
    store = None

    def __init__(self, **options):
        super().__init__()
        self.store = type(self).store
        self.store.options = options

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("store://").rpartition("@")[2])

    def ls(self, path, detail=False, **options):
        self.store.request()
        return super().ls(path, detail, **options)

    def cat_file(self, path, start=None, end=None, **options):
        self.store.request()
        return Path(path).read_bytes()[start:end]

    def put_file(self, source, path, **options):
        store = self.store
        store.request()
        if store.refuses_uploads:
            raise PermissionError("these keys may not write")
        content = Path(source).read_bytes()
        store.in_flight = Path(path).name
        if store.held_back in store.in_flight:
            store.gate.wait()
        unfinished = store.folder.with_name(f"unfinished-{threading.get_ident()}")
        unfinished.write_bytes(content)
        unfinished.replace(path)
        store.uploads.append((Path(path).relative_to(store.folder).as_posix(), len(content)))
        if store.lost_answers:
            store.lost_answers -= 1
            raise TimeoutError("no answer")


fsspec.register_implementation("store", StoreFileSystem, clobber=True)


def segments(folder):
    return sorted(folder.rglob("*tfevents*"), key=lambda path: path.name)


def steps_in(*folders):
    """The step of every summary, in the order in which TensorBoard would read them."""
    files = sorted((file for folder in folders for file in segments(folder)), key=lambda f: f.name)
    return [event.step for file in files for event in read_events(file) if event.summary.value]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("[!.]*") if path.is_file())
