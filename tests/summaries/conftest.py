import pytest

from asynclog import EventWriter, InvalidValueError, read_values
from tests.support.logs import values_of


class Log:
    """A writer, with ways to see what a call on it did."""

    def __init__(self, directory, writer):
        self.directory = directory
        self.writer = writer

    def values(self):
        return {value.tag: value.value for value in read_values(self.directory)}

    def value(self):
        (only,) = read_values(self.directory)
        return only.value

    def refuses(self, message, method, *args, **options):
        """The call raises, writes nothing, and leaves the writer usable."""
        with pytest.raises(InvalidValueError, match=message):
            getattr(self.writer, method)(*args, **options)
        self.writer.write_scalar("after", 0, 1)
        assert self.values() == {"after": 1}
        assert len(list(self.directory.iterdir())) == 1


@pytest.fixture
def log(tmp_path):
    with EventWriter(tmp_path / "run") as writer:
        yield Log(tmp_path / "run", writer)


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
