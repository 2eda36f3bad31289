"""Every public name is a promise, so the lists change only on purpose."""

import inspect
import typing

import pytest

from asynclog import idx, logged, recordio, tfrecord

NAMES = {
    idx: "load_mnist mmap_idx parse_magic read_idx write_idx",
    recordio: "IRHeader ImageRecordDataset MXIndexedRecordIO MXRecordIO RecBuilder build_index "
    "pack pack_img unpack unpack_img",
    tfrecord: "AsyncRecordReader AsyncRecordWriter IndexedRecords RecordReader RecordWriter "
    "build_index decode_example decode_sequence_example encode_example encode_sequence_example",
}


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_the_public_names(module):
    things = [name for name, thing in vars(module).items() if not inspect.ismodule(thing)]
    public = sorted(name for name in things if not name.startswith("_"))
    assert public == module.__all__ == NAMES[module].split()


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (recordio.MXRecordIO, "uri flag"),
        (recordio.MXRecordIO.write, "self buf"),
        (recordio.MXIndexedRecordIO, "idx_path uri flag key_type"),
        (recordio.MXIndexedRecordIO.seek, "self idx"),
        (recordio.MXIndexedRecordIO.read_idx, "self idx"),
        (recordio.MXIndexedRecordIO.write_idx, "self idx buf"),
        (recordio.pack, "header s"),
        (recordio.unpack, "s"),
        (recordio.pack_img, "header img quality img_fmt"),
        (recordio.unpack_img, "s iscolor"),
        (recordio.RecBuilder, "path image_size"),
        (recordio.RecBuilder.add, "self imgs"),
        (recordio.RecBuilder.add_image, "self img label"),
    ],
)
def test_parameters_are_named_as_in_mxnet_and_insightface(function, parameters):
    assert list(inspect.signature(function).parameters) == parameters.split()


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_everything_public_has_a_docstring_and_hints_that_resolve(module):
    for thing in map(vars(module).get, module.__all__):
        members = inspect.getmembers(thing, inspect.isfunction) if inspect.isclass(thing) else []
        for name, member in [(thing.__name__, thing), *members]:
            if name == "__init__" or not name.startswith("_"):
                typing.get_type_hints(member)
            assert name.startswith("_") or member.__doc__, name


@pytest.mark.parametrize("module", [recordio, tfrecord, logged], ids=lambda module: module.__name__)
def test_classes_are_in_modules_that_users_can_open(module):
    for each in filter(inspect.isclass, map(vars(module).get, module.__all__)):
        assert "._" not in each.__module__
        assert f"class {each.__name__}" in inspect.getsource(each)
