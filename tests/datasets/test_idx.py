"""IDX files."""

import gzip
import io
import lzma
import os
import struct

import numpy as np
import pytest

from asynclog import CorruptDataError, InvalidValueError, TruncatedDataError, WriteError
from asynclog.idx import _files, load_mnist, mmap_idx, parse_magic, read_idx, write_idx
from tests.datasets.support import (
    FILES,
    GOLDEN,
    Pieces,
    SmallDisk,
    allocating_under,
    every_split,
    mutations,
    names_of,
)

PLAIN = [name for name in names_of("idx") if not FILES[name]["compression"]]
SAMPLES = ["idx/int32-idx2-int", "idx/int32-idx2-int.xz", "idx/images-idx3-ubyte.gz"]
IMAGES = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)


def expected_of(name):
    entry = FILES[name]
    return np.array([float(each) for each in entry["values"]], entry["dtype"]).reshape(
        entry["shape"]
    )


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def encoded(array):
    write_idx(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize("name", names_of("idx"))
def test_reads_what_idx2numpy_wrote(name):
    with (GOLDEN / name).open("rb") as file:
        for source in (GOLDEN / name, file, io.BytesIO((GOLDEN / name).read_bytes())):
            array = read_idx(source)
            assert_same(array, expected_of(name))
            assert array.flags.writeable and array.flags.aligned
        assert not file.closed


@pytest.mark.parametrize("name", PLAIN)
def test_writes_what_idx2numpy_wrote(name, tmp_path):
    write_idx(tmp_path / "copy", expected_of(name))
    assert (tmp_path / "copy").read_bytes() == (GOLDEN / name).read_bytes()
    assert encoded(mmap_idx(GOLDEN / name)) == (GOLDEN / name).read_bytes()


@pytest.mark.parametrize("name", PLAIN)
def test_maps_a_path_a_file_and_a_descriptor(name):
    with (GOLDEN / name).open("rb") as file:
        file.seek(3)
        views = [mmap_idx(source) for source in (GOLDEN / name, file, file.fileno())]
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) == 3
    for view in views:
        assert_same(view.astype(FILES[name]["dtype"]), expected_of(name))
        with pytest.raises(ValueError):
            view.setflags(write=True)


def test_a_map_is_no_copy(tmp_path):
    write_idx(path := tmp_path / "live", np.array([1, 2], np.int32))
    view = mmap_idx(path)
    with path.open("r+b") as file:
        file.seek(8)
        file.write(struct.pack(">i", 258))
    assert view.tolist() == [258, 2]


def test_what_cannot_be_mapped_is_named():
    for name, kind in zip(SAMPLES[1:], ("xz", "gzip"), strict=True):
        with pytest.raises(InvalidValueError, match=f"{kind}.*use read_idx"):
            mmap_idx(GOLDEN / name)
    with gzip.open(GOLDEN / SAMPLES[2]) as file:
        with pytest.raises(InvalidValueError, match="compressed with gzip"):
            mmap_idx(file)
        assert_same(read_idx(file), expected_of(SAMPLES[2]))
    with pytest.raises(InvalidValueError, match="not a file on disk"):
        mmap_idx(io.BytesIO())


def test_parse_magic():
    assert parse_magic(2051) == parse_magic(b"\0\0\x08\x03more") == (np.uint8, 3)
    assert parse_magic(np.int32(3074)) == (np.dtype(">i4"), 2)
    with pytest.raises(CorruptDataError, match="one of 08, 09, 0b"):
        parse_magic(b"\x00\x00\n\x01")
    with pytest.raises(TruncatedDataError):
        parse_magic(b"\x00\x00\x08")
    with pytest.raises(InvalidValueError):
        parse_magic(-1)


@pytest.mark.parametrize(("compress", "name"), [(gzip.compress, "plain"), (bytes, "packed.gz")])
def test_content_decides_compression(compress, name, tmp_path):
    (tmp_path / name).write_bytes(compress(encoded(IMAGES)))
    assert_same(read_idx(tmp_path / name), IMAGES)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_split_gives_the_same_array(name):
    for stream in every_split((GOLDEN / name).read_bytes()):
        assert_same(read_idx(stream), expected_of(name))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_cut_and_any_extra_byte_is_an_error(name, tmp_path):
    data, path = (GOLDEN / name).read_bytes(), tmp_path / "cut"
    for content in [*(data[:size] for size in range(len(data))), data + b"x"]:
        path.write_bytes(content)
        with pytest.raises(CorruptDataError):
            read_idx(Pieces(content))
        for read in (read_idx, mmap_idx) if name in PLAIN else (read_idx,):
            with pytest.raises(CorruptDataError) as caught:
                read(path)
            error = caught.value
            assert error.path == str(path) and error.offset <= len(content)
            if name in PLAIN:
                assert isinstance(error, TruncatedDataError) == (len(content) < len(data))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutation_is_an_error_unless_the_format_cannot_tell(name):
    for position, mutated in mutations((GOLDEN / name).read_bytes(), 300):
        try:
            array = read_idx(io.BytesIO(mutated))
        except CorruptDataError:
            continue
        if name in PLAIN:
            assert encoded(array) == mutated, position
        else:
            assert_same(array, expected_of(name))


def test_a_saved_web_page_shows_its_first_bytes(tmp_path):
    (path := tmp_path / "train-images-idx3-ubyte.gz").write_text("<!DOCTYPE html><title>403")
    for read in (read_idx, mmap_idx):
        with pytest.raises(CorruptDataError, match=r"<!DOCTYPE html><title>403.*a web page"):
            read(path)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_false_shape_allocates_nothing(compress, tmp_path):
    data = compress(struct.pack(">4I", 2051, 1000, 1000, 1000) + b"abc")
    (path := tmp_path / "claim").write_bytes(data)
    for source in (path, io.BytesIO(data)):
        with (
            allocating_under(3_000_000),
            pytest.raises(TruncatedDataError, match="1,000,000,000 bytes, found 3"),
        ):
            read_idx(source)


def test_a_shape_that_numpy_cannot_hold_is_named():
    data = b"\0\0\x08\xff" + b"\0\0\0\1" * 255 + b"x"
    with pytest.raises(CorruptDataError, match="cannot hold"):
        read_idx(io.BytesIO(data))


@pytest.mark.parametrize("compress", [gzip.compress, lambda data: lzma.compress(data, preset=0)])
def test_the_limit_on_compressed_data_is_stated_and_can_be_raised(compress):
    claim = io.BytesIO(compress(struct.pack(">3I", 0x0802, 2**16, 2**17)))
    with pytest.raises(CorruptDataError, match="limit of 4,294,967,296"):
        read_idx(claim)
    data = compress(encoded(np.ones(3_000_000, np.uint8)))
    with pytest.raises(CorruptDataError, match="max_bytes"):
        read_idx(io.BytesIO(data), max_bytes=99)
    assert read_idx(io.BytesIO(data), max_bytes=3_000_000).sum() == 3_000_000


@pytest.mark.parametrize(
    "array",
    [
        np.array(7, np.int16),
        np.zeros((0, 3), np.float32),
        np.arange(300_000, dtype=np.int32).reshape(500, 600).T,
        np.arange(9.0)[::-2],
    ],
)
@pytest.mark.parametrize("name", ["plain", "packed.gz"])
def test_any_shape_and_stride_comes_back(array, name, tmp_path):
    write_idx(tmp_path / name, array)
    assert_same(read_idx(tmp_path / name), array)
    if name == "plain":
        assert np.array_equal(mmap_idx(tmp_path / name), array)
    else:
        assert gzip.decompress((tmp_path / name).read_bytes()) == encoded(array)


@pytest.mark.parametrize(
    ("values", "dtype", "stored"),
    [
        ([-(2**31), 2**31 - 1], "i8", "i4"),
        ([0, 65535], "u2", "i4"),
        ([2**31 - 1], "u8", "i4"),
        ([True, False], "?", "u1"),
        ([0.5, np.nan, np.inf], "f2", "f4"),
        ([0.5, np.nan], "g", "f8"),
    ],
)
def test_other_dtypes_are_stored_where_the_values_fit(values, dtype, stored):
    assert_same(read_idx(io.BytesIO(encoded(np.array(values, dtype)))), np.array(values, stored))


@pytest.mark.parametrize(
    "array",
    [np.array([1, 2**31]), np.array([2**32 - 1], "u4"), np.array([2**64 - 1], "u8"), [1j], ["a"]],
)
def test_values_that_do_not_fit_are_refused(array, tmp_path):
    with pytest.raises(InvalidValueError):
        write_idx(tmp_path / "refused", array)
    assert not list(tmp_path.iterdir())


def test_an_xz_name_gets_xz_content(tmp_path):
    write_idx(tmp_path / "packed.xz", IMAGES)
    assert lzma.decompress((tmp_path / "packed.xz").read_bytes()) == encoded(IMAGES)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def failing(values):
        yield values
        raise KeyboardInterrupt

    write_idx(path := tmp_path / "kept", IMAGES)
    monkeypatch.setattr(_files, "_blocks", failing)
    with pytest.raises(KeyboardInterrupt):
        write_idx(path, np.ones(1000000, np.uint8))
    assert list(tmp_path.iterdir()) == [path]
    assert_same(read_idx(path), IMAGES)


def test_storage_errors_name_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match="such"):
        write_idx(tmp_path / "no/such", IMAGES)
    with pytest.raises(WriteError, match="No space left"):
        write_idx(SmallDisk(5), IMAGES)


@pytest.mark.skipif(os.name == "nt", reason="links and modes of POSIX")
def test_replacing_keeps_a_link_and_the_mode(tmp_path):
    (real := tmp_path / "real").touch(0o640)
    (link := tmp_path / "link").symlink_to(real)
    mode = real.stat().st_mode
    write_idx(link, IMAGES)
    assert (link.is_symlink(), real.stat().st_mode) == (True, mode)
    assert_same(read_idx(real), IMAGES)


@pytest.mark.parametrize(
    ("pattern", "split"),
    [
        ("train-{}-idx{}-ubyte", "train"),
        ("train-{}.idx{}-ubyte", "train"),
        ("t10k-{}-idx{}-ubyte.gz", "test"),
    ],
)
def test_load_mnist_finds_its_files(pattern, split, tmp_path):
    write_idx(tmp_path / pattern.format("images", 3), IMAGES)
    write_idx(tmp_path / pattern.format("labels", 1), np.array([7, 2], np.uint8))
    (tmp_path / "._train-images-idx3-ubyte").write_text("left by macOS")
    images, labels = load_mnist(tmp_path, split)
    assert_same(images, IMAGES)
    assert_same(labels, np.array([7, 2], np.uint8))
    other = "test" if split == "train" else "train"
    with pytest.raises(FileNotFoundError, match=f"No {other} images"):
        load_mnist(tmp_path, other)


def test_load_mnist_tells_qmnist_from_emnist(tmp_path):
    write_idx(tmp_path / "qmnist-test-images-idx3-ubyte.gz", IMAGES)
    write_idx(tmp_path / "qmnist-test-labels-idx2-int.gz", np.arange(16).reshape(2, 8))
    write_idx(tmp_path / "emnist-letters-test-images-idx3-ubyte", IMAGES.transpose(0, 2, 1))
    write_idx(tmp_path / "emnist-letters-test-labels-idx1-ubyte", np.array([1, 26], np.uint8))
    with pytest.raises(InvalidValueError, match="'emnist-letters', 'qm"):
        load_mnist(tmp_path, "test")
    for name, expected in (("qmnist", [0, 8]), ("emnist-letters", [1, 26])):
        images, labels = load_mnist(tmp_path, "test", name=name)
        assert_same(images, IMAGES)
        assert_same(labels, np.array(expected, np.uint8))


@pytest.mark.parametrize("labels", [[1, 2, 3], [1, 256]])
def test_load_mnist_refuses_labels_that_do_not_match(labels, tmp_path):
    write_idx(tmp_path / "train-images-idx3-ubyte", IMAGES)
    write_idx(tmp_path / "train-labels-idx1-ubyte", labels)
    with pytest.raises(CorruptDataError, match="each of the 2 images"):
        load_mnist(tmp_path)
