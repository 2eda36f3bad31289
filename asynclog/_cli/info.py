"""`asynclog info`."""

from __future__ import annotations

import json
from argparse import Namespace

from asynclog._io.storage import open_storage
from asynclog._reading.selection import Selection
from asynclog._tools.formats import classify
from asynclog._tools.info_dataset import print_dataset, survey_dataset
from asynclog._tools.info_log import print_log, survey_log
from asynclog._tools.terminal import progress


def run(options: Namespace) -> int:
    storage = open_storage(options.path, options.storage_options)
    found = classify(storage)
    files = [file for file, _ in found]
    is_log = all(kind == "log" for _, kind in found)
    with progress("reading", sum(file.size for file in files)) as advance:
        if is_log:
            report = survey_log(
                storage, files, Selection(options.tags), options.as_written, advance
            )
        else:
            datasets = [survey_dataset(storage, file, kind, advance) for file, kind in found]
            folder = {"path": storage.name, "format": "folder", "files": datasets}
            report = folder if files[0].relative else datasets[0]
    if options.json:
        print(json.dumps(report, indent=2, allow_nan=False))
    elif is_log:
        print_log(report)
    else:
        for dataset in datasets:
            print_dataset(dataset)
    return 0
