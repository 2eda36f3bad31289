from types import SimpleNamespace

import pytest

from asynclog._commands import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in `tmp_path`, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run
