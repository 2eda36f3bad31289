"""Which runs make up a trial: one training job, with its hparams and all of its sub-runs.

A log does not say so, and the names and contents of its folders have to. A folder is a *part* of
the folder above it, or else a trial. Names are judged among all the folders of the log, and a run
is opened only when its content is asked for, so `--runs` changes no answer.
"""

from __future__ import annotations

import bisect
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from asynclog._io.storage import ROOT_RUN, StoredFile, lineage
from asynclog._reading import Globs, HParams

EARLIER_ATTEMPT = re.compile(r"(^|/)previous-\d+(/|$)")

_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|eval(uation)?|test(ing)?", re.IGNORECASE)
_ENDS_IN_SPLIT = re.compile(rf"(?P<trial>.*[^/])[-_](?P<split>{_SPLIT.pattern})", re.IGNORECASE)
_TIME = re.compile(r"\d{10}\.\d+")  # what `add_hparams` calls its folder
# One of several tries: `seed3`, `version_0`, a number or a date, `PPO_1`, or `Jan05_09-30-00_host`.
_TRY = re.compile(
    r"(?i:(?<![a-z])(s|seed|run|trial|version|fold|rep|repeat|execution|exp|job)[-_= ]?\d)"
    r"|^\d|^[A-Z][A-Z0-9]+_\d+$|^[A-Z][a-z]{2}\d\d_\d\d-"
)


class Content(NamedTuple):
    hparams: HParams | None
    lengths: Mapping[str, int]  # the number of points of each scalar


class Place(NamedTuple):
    """Where a run belongs. Both names of the part are empty for the trial's own run."""

    trial: str
    part: str = ""  # the path below the trial
    short_part: str = ""  # the same without times and process ids, which no two trials share
    is_config: bool = False  # a folder of `add_hparams`


def setting_of(value: object) -> object:
    """An hparam's value for comparing. In Python, True is 1, NaN is not NaN, and no list hashes."""
    if isinstance(value, list):
        return tuple(map(setting_of, value))
    return isinstance(value, bool), value if value == value else ...


def parent_of(folder: str) -> str:
    return folder.rpartition("/")[0] or ROOT_RUN


def with_earlier_configs(runs: dict[str, list[StoredFile]]) -> dict[str, list[StoredFile]]:
    """The runs, with the `add_hparams` folder of an earlier attempt named as if it were inside it.

    A rerun moves the run's own files into `previous-<n>`, but no sub-run.
    """
    attempts: dict[str, list[str]] = defaultdict(list)
    configs: dict[str, list[str]] = defaultdict(list)
    for run in sorted(runs):
        name = posixpath.basename(run)
        if EARLIER_ATTEMPT.match(name):
            attempts[parent_of(run)].append(run)
        elif _TIME.fullmatch(name):
            configs[parent_of(run)].append(run)
    runs = dict(runs)
    for parent, earlier in attempts.items():
        if len(configs[parent]) > len(earlier) + 1:
            continue  # one writer logs many trials, or logs its config often
        earlier.sort(key=lambda run: int(run.rpartition("-")[2]))
        # A file's name begins with its time. A file that was moved may have left its name behind.
        names = [{file.basename for file in runs.get(run, ())} for run in [*earlier, parent]]
        starts = [min(later - before, default="~") for before, later in pairwise(names)]
        for number, config in enumerate(configs[parent]):
            if len(configs[parent]) <= len(earlier):  # not every attempt came as far as that
                number = bisect.bisect(starts, runs[config][0].basename)
            if number < len(earlier):
                runs[f"{earlier[number]}/{posixpath.basename(config)}"] = runs.pop(config)
    return runs


class Layout:
    """The folders of a log.

    Args:
        runs: The event files of each run.
        read: Gives the content of a run, or an empty one for any other folder.
        trials: The folders that the user has declared to be trials.
    """

    def __init__(
        self, runs: Mapping[str, list[StoredFile]], read: Callable[[str], Content], trials: Globs
    ) -> None:
        self._runs = runs
        self._read = read
        self._declared = trials
        self._folders = {folder for run in runs for folder in lineage(run)} - {ROOT_RUN}
        self._children: dict[str, list[str]] = defaultdict(list)
        for folder in sorted(self._folders):
            self._children[parent_of(folder)].append(folder)
        self._uses = Counter(map(posixpath.basename, self._folders))
        endings = filter(None, map(_ENDS_IN_SPLIT.fullmatch, self._folders))
        self._has_split_endings = len({ending["split"].lower() for ending in endings}) > 1
        # Siblings ask the same questions about their parent, and there may be thousands.
        self.place = cache(self._place)
        self._splits_in = cache(self._find_splits)
        self.configs_in = cache(self._find_configs)
        self._processes_in = cache(self._find_processes)

    def possible_trials(self, run: str) -> set[str]:
        """The folders that the run may belong to. This opens nothing."""
        beside = filter(None, map(self._split_beside, lineage(run)))
        return {*lineage(run), *(place.trial for place in beside)}

    def may_be_part(self, trial: str) -> bool:
        """Whether a folder is taken for a trial only because nothing shows that it is a part."""
        if trial not in self._folders or self._declared_trial(trial) or self._is_a_try(trial):
            return False
        parent = parent_of(trial)
        has_twins = self._recurs(trial) and len(self._children[parent]) > 1
        return has_twins or any(self._read(parent))

    def _place(self, folder: str) -> Place:
        link = self._link(folder)
        if link is None:
            return Place(folder)
        above = self.place(link.trial)
        part = posixpath.join(above.part, link.part)
        short_part = posixpath.join(above.short_part, link.short_part).removesuffix("/")
        return Place(above.trial, part, short_part, link.is_config)

    def _link(self, folder: str) -> Place | None:
        """The folder that this one is directly a part of, if there is one."""
        parent, name = parent_of(folder), posixpath.basename(folder)
        declared = self._declared_trial(folder)
        if folder not in self._folders or folder == declared or EARLIER_ATTEMPT.match(name):
            return None
        if self._is_config(folder):
            return Place(parent, name, is_config=True)
        if self._is_process(folder) and folder in self._processes_in(parent):
            return Place(parent, name)
        if declared:
            return Place(parent, name, name)
        place = self._key_of_add_scalars(folder) or self._split_beside(folder)
        if place:
            return place
        if self._is_split(folder) or self._is_other_part(folder):
            return Place(parent, name, name)
        return None

    def _declared_trial(self, folder: str) -> str | None:
        """The outermost, since the `*` of a glob also matches a slash."""
        matching = [each for each in lineage(folder) if each != ROOT_RUN and each in self._declared]
        return matching[-1] if matching else None

    def _key_of_add_scalars(self, folder: str) -> Place | None:
        """PyTorch writes the key to `<tag>_<key>`, and tensorboardX to `<tag>/<key>`."""
        hparams, tags = self._read(folder)
        if hparams is not None or len(tags) != 1:
            return None
        (tag,) = tags
        for start in f"{tag.replace('/', '_')}_", f"{tag}/":
            above, found, key = f"/{folder}".rpartition(f"/{start}")
            owner, part = above[1:] or ROOT_RUN, start + key
            # `loss/big` and `loss_study/seed0` are keys only below a run, as that of their writer.
            is_nested = "/" in part and (
                start.endswith("/") or _TRY.search(posixpath.basename(key))
            )
            if found and (owner in self._runs or not is_nested):
                return Place(owner, part, part)
        return None

    def _is_config(self, folder: str) -> bool:
        parent = parent_of(folder)
        if _TIME.fullmatch(posixpath.basename(folder)):
            return folder in self.configs_in(parent)
        # With `run_name=`, only the content shows it, so it has to be the one set of hparams there.
        if not (parent in self._runs or self._recurs(folder)) or not self._is_one_row(folder):
            return False
        siblings = (each for each in self._children[parent] if each != folder)
        if self._has_hparams(parent) or any(map(self._has_hparams, siblings)):
            return False
        others = [each for each in self._children[parent] if each != folder]
        return parent in self._runs or any(map(self._link, others))

    def _find_configs(self, parent: str) -> set[str]:
        """None where one writer has logged a whole sweep, with an `add_hparams` for each trial."""
        folders = set(filter(self._is_one_row, self._times_in(parent)))
        has_results = any(self._read(folder).lengths for folder in folders)
        is_resumed = bool(self._read(parent).lengths) and not has_results  # perhaps with a new rate
        return folders if is_resumed or self._agree([parent, *folders]) else set()

    def _is_process(self, folder: str) -> bool:
        """`seed-1` looks like `<host>-<pid>` too, but a host is also in the names of the files."""
        host, _, pid = posixpath.basename(folder).rpartition("-")
        files = self._runs.get(folder, ())
        return pid.isdigit() and any(f".{host}." in f"{file.basename}." for file in files)

    def _find_processes(self, parent: str) -> set[str]:
        folders = set(filter(self._is_process, self._children[parent]))
        return folders if self._agree([parent, *folders]) else set()

    def _is_split(self, folder: str) -> bool:
        """Keras's `train` and `validation`, but not a trial called `test` among other trials."""
        parent = parent_of(folder)
        splits = self._splits_in(parent)
        if folder not in splits:
            return False
        is_only_child = len(self._children[parent]) == 1
        return len(splits) > 1 or is_only_child or self._recurs(folder) or self._has_hparams(parent)

    def _split_beside(self, folder: str) -> Place | None:
        """`a_train` and `a_val`, or `train/a` and `val/a`, are parts of a trial with no folder."""
        ending = _ENDS_IN_SPLIT.fullmatch(folder)
        if ending and self._has_split_endings:
            return Place(ending["trial"], ending["split"], ending["split"])
        parent = parent_of(folder)
        above = parent_of(parent)
        splits = self._splits_in(above)
        if parent in splits and len(splits) > 1 and self._runs.keys().isdisjoint([above, *splits]):
            split = posixpath.basename(parent)
            trial = posixpath.normpath(f"{above}/{posixpath.basename(folder)}")
            return Place(trial, split, split)
        return None

    def _is_other_part(self, folder: str) -> bool:
        """A folder of the user's own naming, such as `generator` or `metrics`."""
        if self._is_a_try(folder):
            return False
        parent = parent_of(folder)
        above = parent_of(parent)
        if parent in self._splits_in(above):
            return parent in self._runs or above in self._runs
        if parent == ROOT_RUN:  # hparams there may be those of the whole sweep
            return self._has_hparams(parent) and not re.search(r"\d", folder)
        if self._has_hparams(parent):
            return True
        is_in_a_job = bool(_TRY.search(posixpath.basename(parent)) or self._splits_in(parent))
        has_siblings = len(self._children[parent]) > 1
        return self._recurs(folder) and (parent in self._runs or (is_in_a_job and has_siblings))

    def _is_a_try(self, folder: str) -> bool:
        """Whether its name, or hparams of its own, show that a folder is a trial."""
        is_numbered = _TRY.search(posixpath.basename(folder)) is not None
        return is_numbered or any(map(self._has_hparams, [folder, *self._times_in(folder)]))

    def _find_splits(self, parent: str) -> set[str]:
        children = self._children[parent]
        return {folder for folder in children if _SPLIT.fullmatch(posixpath.basename(folder))}

    def _times_in(self, parent: str) -> list[str]:
        return [
            each for each in self._children[parent] if _TIME.fullmatch(posixpath.basename(each))
        ]

    def _recurs(self, folder: str) -> bool:
        """Whether another folder has the same name, as the parts of two trials do."""
        return self._uses[posixpath.basename(folder)] > 1

    def _has_hparams(self, folder: str) -> bool:
        return self._read(folder).hparams is not None

    def _is_one_row(self, folder: str) -> bool:
        hparams, lengths = self._read(folder)
        return hparams is not None and all(length == 1 for length in lengths.values())

    def _agree(self, folders: Iterable[str]) -> bool:
        """Whether no hparam has two values."""
        sets = (self._read(folder).hparams or {} for folder in folders)
        settings = {(name, setting_of(value)) for each in sets for name, value in each.items()}
        return len(settings) == len(dict(settings))
