"""What a program may rely on. A line may be added to public_api.txt, and none may go."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import asynclog
from asynclog._events.config import EventWriterSettings
from asynclog._writer.config import RecordWriterConfig, WriterSettings
from tests.release.public_api import describe
from tests.support.environments import ROOT


def test_the_public_names_and_signatures_are_those_released():
    released = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert list(describe()) == released


def test_every_other_module_is_private():
    public = {path.stem for path in (ROOT / "asynclog").iterdir() if path.name[0] not in "_."}
    assert public == {"errors", "idx", "integrations", "proto", "py", "recordio", "tfrecord"}


def test_the_reference_names_everything():
    reference = (ROOT / "docs" / "api.md").read_text()
    names = {re.split(r"[( ]", line)[0].rpartition(".")[2] for line in describe()}
    missing = {name for name in names if not re.search(rf"\b{name}\b", reference)}
    assert {name for name in missing if not name.startswith(("__", "add_"))} == set()


def test_the_typed_keywords_are_the_fields_of_the_configs():
    pairs = (RecordWriterConfig, WriterSettings), (asynclog.EventWriterConfig, EventWriterSettings)
    for config, keywords in pairs:
        assert {field.name for field in dataclasses.fields(config)} == keywords.__optional_keys__


def test_importing_loads_nothing_optional():
    program = "import sys; from asynclog import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = "PIL aiofiles fsspec jax matplotlib pandas tensorboard torch tqdm typing_extensions"
    assert "numpy" in loaded
    assert not set(heavy.split()) & set(loaded)


def test_the_documented_instance_attributes(tmp_path):
    error = asynclog.CorruptDataError("why", "where", 7)
    assert (error.reason, error.path, error.offset) == ("why", "where", 7)
    with asynclog.SummaryWriter(str(tmp_path)) as writer:
        assert writer.log_dir == writer.logdir == str(tmp_path)
        assert callable(writer.file_writer.add_summary)
