"""The text index: reading it however it was saved, looking keys up, and making it again."""

import copy
import pickle
import random
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog import AsynclogWarning, CorruptDataError, TruncatedDataError
from asynclog._formats.recordio import MAGIC
from asynclog._io import text_index
from asynclog.recordio import MXIndexedRecordIO, MXRecordIO, build_index, pack
from asynclog.recordio._index import IntegerIndex, load_index
from tests.datasets.support import FILES, GOLDEN, MANIFEST, mutations

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "a space": lambda text: text.replace("\t", " ").encode(),
    "spaces": lambda text: text.replace("\t", "    ").encode(),
    "two tabs": lambda text: text.replace("\t", "\t\t").encode(),
    "more columns": lambda text: text.replace("\n", "\t5\tnote\n").encode(),
    "padded": lambda text: ("  " + text.replace("\n", " \n  ")).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(
    ("name", "key_type"), [("magic", int), ("int_keys", int), ("str_keys", str)]
)
def test_an_index_reads_the_same_however_it_was_saved(name, key_type, form, tmp_path):
    entry = FILES[f"recordio/{name}.idx"]
    (path := tmp_path / "naïve 猫.idx").write_bytes(SAVED_AS[form](entry["text"]))
    assert load_index(path, key_type) == dict(entry["lookup"])


@pytest.mark.parametrize(
    "line", ["1", "1\t", "\t8", "1\t-8", "1\t8.5", "x\t8", "1 000 8", "1,8", "1\t" + "9" * 19]
)
def test_a_bad_line_is_named(line, tmp_path, monkeypatch):
    monkeypatch.setattr(text_index, "_BLOCK_CHARACTERS", 10)
    (path := tmp_path / "bad.idx").write_text("0\t0\n" * 20 + line + "\n2\t16\n")
    with pytest.raises(CorruptDataError, match=r"bad\.idx: line 21: found"):
        load_index(path, int)


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("cp1252", r"found b'na\\xefve\\t8', expected UTF-8"), ("utf-16", "in UTF-8.* like UTF-16")],
)
def test_another_encoding_is_named_and_not_guessed(tmp_path, encoding, message):
    (path := tmp_path / "other.idx").write_bytes("a\t0\nnaïve\t8\n".encode(encoding))
    with pytest.raises(CorruptDataError, match=message):
        load_index(path, str)


@pytest.mark.slow
def test_bulk_parsing_agrees_with_line_parsing_at_any_block_size(tmp_path, monkeypatch):
    def outcome(parse):
        try:
            return list(parse())
        except CorruptDataError as error:
            return error.reason

    def in_bulk():
        return zip(*text_index.read_integer_columns(path, int, "two numbers"), strict=True)

    data, path = (GOLDEN / "recordio/magic.idx").read_bytes(), tmp_path / "mutated.idx"
    for number, (_, mutated) in enumerate(mutations(data, 300)):
        monkeypatch.setattr(text_index, "_BLOCK_CHARACTERS", 1 + number % len(data))
        path.write_bytes(mutated)
        assert outcome(in_bulk) == outcome(lambda: text_index.read_rows(path, int, "two numbers"))


@pytest.mark.parametrize("key", [2**63 - 1, 2**63, 2**64 - 1, -(2**63), 10**30])
def test_keys_of_any_size_stay_exact(key, tmp_path):
    (path := tmp_path / "large.idx").write_text(f"1\t0\n{key}\t8\n")
    assert load_index(path, int) == {1: 0, key: 8}


@pytest.mark.slow
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.integers(-3, 8)) | st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_the_compact_index_behaves_as_a_dict(keys):
    expected = {key: row * 8 for row, key in enumerate(keys)}
    index = IntegerIndex(np.array(keys, np.int64), np.arange(len(keys), dtype=np.int64) * 8)
    for each in (index, pickle.loads(pickle.dumps(index))):
        assert (list(each.items()), len(each)) == (list(expected.items()), len(expected))
    for key in [*range(-5, 11), 2**70, "1", None, 1.0, 1.5, np.float32(2), np.uint8(3)]:
        assert index.get(key) == expected.get(key)


@pytest.mark.parametrize("seed", range(12))
def test_a_keyed_read_agrees_with_seek_and_read_whatever_the_index_lists(tmp_path, seed):
    rng, path = random.Random(seed), tmp_path / "data.rec"
    payloads = [rng.choice([b"", MAGIC, MAGIC * 2]) + rng.randbytes(n) for n in range(12)]
    with MXRecordIO(path, "w") as writer:
        offsets = []
        for payload in payloads:
            offsets.append(writer.tell())
            writer.write(payload)
    keys = list(range(seed - 3, seed + 9))
    keys[rng.randrange(12)] = rng.choice(keys)  # a key twice, of which the later row wins
    rows = range(12) if seed % 2 else [*sorted(rng.sample(range(11), 9)), 11]
    (tmp_path / "data.idx").write_text("".join(f"{keys[r]}\t{offsets[r]}\n" for r in rows))
    with MXIndexedRecordIO(tmp_path / "data.idx", path, "r") as reader:
        for key, row in {keys[row]: row for row in rows}.items():
            assert reader.read_idx(key) == payloads[row]
            assert reader.read() == [*payloads, None][row + 1]
            reader.seek(key)
            assert reader.read() == payloads[row]


def test_keys_can_be_used_as_a_list():
    paths = GOLDEN / "recordio/magic.idx", GOLDEN / "recordio/magic.rec"
    with MXIndexedRecordIO(*paths, "r") as reader:
        keys, expected = reader.keys, list(range(15))
        assert (keys[-1], keys[2:4], 14 in keys, 15 in keys) == (14, [2, 3], True, False)
        assert (np.array(keys).tolist(), type(keys[0])) == (expected, int)
        assert copy.copy(keys) == copy.deepcopy(keys) == keys + [] == expected  # noqa: RUF005
        random.Random(0).shuffle(reader.keys)
        random.Random(0).shuffle(expected)
        assert list(reader.keys) == expected
        assert reader.read_idx(0) == b"\x0a\x23\xd7\xce"
        assert (3 in reader, 15 in reader) == (True, False)


@pytest.mark.parametrize(("text", "unlisted"), [("", 320), ("0\t0\n1\t16\n", 280)])
def test_a_cut_index_is_not_a_silent_early_end(text, unlisted, tmp_path):
    (path := tmp_path / "cut.idx").write_text(text)
    with pytest.warns(AsynclogWarning, match=f"nothing in the last {unlisted} bytes"):
        MXIndexedRecordIO(path, GOLDEN / "recordio/magic.rec", "r").close()


@pytest.mark.parametrize(
    "stem", ["recordio/magic", *(f"{name}/train" for name in MANIFEST["datasets"])]
)
def test_build_index_gives_the_lost_index(stem, tmp_path):
    index = build_index(shutil.copy(GOLDEN / f"{stem}.rec", tmp_path / "lost.rec"))
    assert index == tmp_path / "lost.idx"
    assert index.read_bytes() == (GOLDEN / f"{stem}.idx").read_bytes()


@pytest.mark.parametrize(
    ("ids", "keys", "expected"),
    [
        ([5, 9], "auto", [5, 9]),
        ([5, 5], "auto", [0, 1]),
        ([5, 9], "position", [0, 1]),
        ([], "auto", []),
    ],
)
def test_build_index_numbers_records_whose_ids_cannot_be_keys(ids, keys, expected, tmp_path):
    with MXRecordIO(path := tmp_path / "data.rec", "w") as writer:
        for each in ids:
            writer.write(pack((0, 1, each, 0), b"body"))
    assert MXIndexedRecordIO(build_index(path, keys=keys), path, "r").keys == expected


def test_build_index_replaces_nothing_and_leaves_nothing_after_damage(tmp_path):
    (path := tmp_path / "cut.rec").write_bytes((GOLDEN / "recordio/magic.rec").read_bytes()[:-1])
    with pytest.raises(TruncatedDataError):
        build_index(path)
    with pytest.raises(FileExistsError):
        build_index(GOLDEN / "recordio/magic.rec", path)
    assert [(each.name, each.stat().st_size) for each in tmp_path.iterdir()] == [("cut.rec", 319)]


def test_a_writers_keys_stay_current_once_printed(tmp_path):
    with MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        writer.write_idx(5, b"a")
        keys = writer.keys
        assert repr(keys) == "[5]"
        writer.write_idx(3, b"b")
        assert keys == writer.keys == [5, 3]


def test_keys_can_be_replaced_until_a_reset(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    with MXIndexedRecordIO(*paths, "w") as writer:
        for key in range(3):
            writer.write_idx(key, b"%d" % key)
    with MXIndexedRecordIO(*paths, "r") as reader:
        reader.keys = reader.keys[1:]
        with pickle.loads(pickle.dumps(reader)) as twin:
            assert reader.keys == twin.keys == [1, 2]
        assert (len(reader), reader.read_idx(0)) == (3, b"0")
        reader.reset()
        assert reader.keys == [0, 1, 2]
