"""`asynclog view`: TensorBoard, with the settings that make it show all of a log.

TensorBoard runs in this process. Its fast loader is a child that ends when this process does,
even after `kill -9`.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
import time
import types
from argparse import ArgumentParser, Namespace
from typing import Any

from asynclog._commands.terminal import print_line, print_message
from asynclog._io import urls
from asynclog._io.storage import LocalStorage, RemoteStorage, canonical_url
from asynclog.errors import InvalidValueError

# For each tag. TensorBoard holds them in memory, and all of a tag's histograms, texts or meshes
# have to fit into one reply of 256 MiB.
_SAMPLES = {
    "scalars": 10_000_000,
    **dict.fromkeys(("histograms", "distributions", "text", "pr_curves"), 10_000),
    **dict.fromkeys(("images", "audio"), 10_000),
    "mesh": 100,
}
_SPARE_DESCRIPTORS = 256
# Polling a file at a URL costs requests. Our segments never grow, but other writers' files may.
_POLL_URL_SECONDS = 600


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("logdir", help="a log directory; flags after it go to TensorBoard")
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", default="default", help="default: 6006, or the next free one")
    parser.add_argument(
        "--samples_per_plugin",
        metavar="KIND=N,...",
        help="keep another number of steps for these kinds, such as images=100",
    )
    parser.set_defaults(passed_on=[])


def run(options: Namespace) -> int:
    if importlib.util.find_spec("tensorboard") is None:
        raise InvalidValueError("view needs TensorBoard: install asynclog with its `view` extra")
    logdir = urls.as_url(options.logdir)
    if logdir.startswith(("file://", "local://")):
        logdir = canonical_url(logdir).removeprefix("file://")
    if urls.is_url(logdir):
        flags = _prepare_url(logdir, options.storage_options or {})
    else:
        flags = _prepare_directory(os.path.expanduser(logdir))

    samples = [f"{kind}={count}" for kind, count in _SAMPLES.items()]
    if options.samples_per_plugin:
        samples.append(options.samples_per_plugin)  # a kind's last number counts
    flags += [f"--samples_per_plugin={','.join(samples)}", f"--port={options.port}"]
    if options.host or "--bind_all" not in options.passed_on:
        flags.append(f"--host={options.host or '127.0.0.1'}")

    address = _launch([*flags, *options.passed_on])
    print_line(f"TensorBoard shows {urls.redact(logdir)} at {address} (Ctrl-C stops it)")
    sys.stdout.flush()
    while True:
        time.sleep(1)  # a signal that another thread has received is handled after this


def _prepare_directory(path: str) -> list[str]:
    """Gives the flags for it. The fast loader keeps every event file open, so it may not do."""
    if os.path.isfile(path):
        raise InvalidValueError(f"{path} is a file; view takes a log directory")
    try:
        count = len(LocalStorage(path).list_files("tfevents"))
    except FileNotFoundError:
        print_message(f"{path} does not exist yet; it is shown once it does")
        count = 0
    flags = [f"--logdir={path}", "--reload_multifile=true"]
    if 2 * count + _SPARE_DESCRIPTORS <= _raise_descriptor_limit():  # with room for it to grow
        return flags
    # It allocates a block for each look at a file, and one of 16 MiB costs more than a segment.
    _python_loaders_files()._DEFAULT_BLOCK_SIZE = 2**16
    return [*flags, "--load_fast=false"]


def _prepare_url(url: str, storage_options: urls.StorageOptions) -> list[str]:
    """Gives the flags for it. Only the Python loader reads through fsspec."""
    # TensorBoard would show an empty page for a missing bucket or refused keys.
    RemoteStorage(url, storage_options).list_names()
    gfile = _python_loaders_files()

    import fsspec

    scheme = url.partition("://")[0].rpartition("::")[2]
    kind = fsspec.get_filesystem_class(scheme)
    # TensorBoard builds the URLs of runs without the host, the login or the account of this one.
    storage_options = {**kind._get_kwargs_from_urls(url.rpartition("::")[2]), **storage_options}
    protocols = kind.protocol
    for protocol in [protocols] if isinstance(protocols, str) else protocols:
        settings = fsspec.config.conf.setdefault(protocol, {})
        settings.update(storage_options)
        if scheme not in ("sftp", "ssh"):  # it caches nothing, and gives paramiko all its options
            settings["use_listings_cache"] = False
    # Where boto3 is installed, TensorBoard would use that for S3, without the options.
    gfile.register_filesystem(scheme, gfile.FSSpecFileSystem())
    return [
        f"--logdir={url}",
        "--load_fast=false",
        "--reload_multifile=true",  # or it lists the run again for each segment
        f"--reload_multifile_inactive_secs={_POLL_URL_SECONDS}",
    ]


def _raise_descriptor_limit() -> int:
    """Gives how many files a process may now hold open."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (10_240, hard):  # macOS has no hard limit, but may refuse more than the first
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _python_loaders_files() -> Any:
    """Have TensorBoard read files with its own module, and give that.

    Through TensorFlow, the Python loader would keep every file open, and not use fsspec.
    """
    name = "tensorboard.compat.notf"  # TensorBoard's own switch is whether this module exists
    sys.modules[name] = types.ModuleType(name)
    return importlib.import_module("tensorboard.compat.tensorflow_stub.io.gfile")


def _launch(flags: list[str]) -> str:
    """Start serving, on other threads. Gives the address."""
    from tensorboard import default, program
    from tensorboard.plugins.base_plugin import FlagsError

    board = program.TensorBoard(plugins=default.get_plugins())
    try:
        board.configure(["asynclog view", *flags])
        return str(board.launch())
    except FlagsError as error:
        raise InvalidValueError(str(error)) from None
    except program.TensorBoardServerException as error:
        raise OSError(error.msg) from None
