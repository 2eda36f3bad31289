import pytest

from asynclog import EventWriter, InvalidValueError, read_values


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
