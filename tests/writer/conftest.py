import pytest

from asynclog import EventWriter, InvalidValueError
from tests.support.logs import values_of


@pytest.fixture
def writer(tmp_path):
    with EventWriter(tmp_path) as writer:
        yield writer


@pytest.fixture
def written(writer, tmp_path):
    """Write one value under the tag "x", and give the message that reached the file."""

    def write(kind, value, **options):
        getattr(writer, f"write_{kind}")("x", 0, value, **options)
        return values_of(tmp_path)[-1]

    return write


@pytest.fixture
def refused(writer, tmp_path):
    """The call raises with the tag and the cause, writes nothing and leaves the tag free."""

    def refuse(kind, value, cause, **options):
        with pytest.raises(InvalidValueError, match=cause) as raised:
            getattr(writer, f"write_{kind}")("x", 0, value, **options)
        assert "'x" in str(raised.value)
        writer.write_tensor("x", 0, 1)
        assert [value.WhichOneof("value") for value in values_of(tmp_path)] == ["tensor"]

    return refuse
