"""`asynclog pack`."""

from __future__ import annotations

from argparse import Namespace

from asynclog._commands.pack import pack_images
from asynclog._commands.terminal import counted, print_line
from asynclog._io.storage import open_storage


def run(options: Namespace) -> int:
    source = open_storage(options.path, options.storage_options)
    target = open_storage(options.out, options.storage_options)
    root = None if options.root is None else open_storage(options.root, options.storage_options)
    packed, unreadable, classes = pack_images(source, root, target)
    of_classes = f" of {counted(classes, 'class')}" if classes else ""
    left_out = f"; {unreadable:,} could not be read" if unreadable else ""
    print_line(f"packed {counted(packed, 'image')}{of_classes} into {target.name}{left_out}")
    return 1 if unreadable else 0
