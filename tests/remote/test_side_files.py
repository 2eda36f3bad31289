"""The Projector's files, which lie beside the events."""

import re

import numpy as np
import pytest

from asynclog import EventWriter
from tests.support.waiting import until

CONFIG = "projector_config.pbtxt"


def listed(folder):
    paths = re.findall(r'tensor_path: "(.*)"', (folder / CONFIG).read_text())
    return [np.loadtxt(folder / path)[0, 0] for path in paths]


def test_a_resumed_run_keeps_its_earlier_embeddings(store, spool):
    for steps in ([1, 2], [3]):
        with EventWriter(store.url) as writer:
            for step in steps:
                writer.write_embedding("words", step, np.eye(3) * step)
                writer.flush(durable=True)
    assert listed(store.folder) == [1, 2, 3]
    assert list(spool.iterdir()) == []


@pytest.mark.filterwarnings("ignore:what .*(could not be uploaded|cannot be read)")
def test_an_outage_holds_no_embedding_up_and_the_config_goes_last(store, spool):
    with EventWriter(store.url) as writer:
        store.go_down()
        for step in (1, 2, 3):
            writer.write_embedding("words", step, np.eye(3) * step)
        (folder,) = spool.glob("[!.]*")
        assert listed(folder) == [1, 2, 3]
        store.come_back()
    names = [name for name, _ in store.uploads if "tfevents" not in name]
    assert names.index(CONFIG) == len(names) - 1
    assert listed(store.folder) == [1, 2, 3]


def test_a_config_replaced_during_its_upload_goes_up_again(store):
    with EventWriter(store.url) as writer:
        store.held_back = CONFIG
        store.gate.clear()
        writer.write_embedding("words", 1, np.eye(3))
        until(lambda: store.in_flight == CONFIG)
        writer.write_embedding("words", 2, np.eye(3) * 2)
        store.gate.set()
    assert listed(store.folder) == [1, 2]
