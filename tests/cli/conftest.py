import dataclasses
import json
import shlex

import pytest

from surefoot.cli.main import main


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    @property
    def error(self):
        assert (self.status, self.out) == (2, "")
        assert self.err.count("surefoot: error: ") == 1
        assert "Traceback" not in self.err
        return self.err


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # So that sys.path is put back.
    return tmp_path


@pytest.fixture
def surefoot(here, capfd):
    """Runs a command line in this process, in an empty folder."""

    def run(line):
        capfd.readouterr()
        status = main(shlex.split(line.strip().removeprefix("surefoot ")))
        return Result(status, *capfd.readouterr())

    return run
