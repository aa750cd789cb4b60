import json
from dataclasses import dataclass

import pytest

import bayesaudit as ba
from bayesaudit.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder that holds penguins.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # Restores the path that --model adds to.
    ba.example("penguins").to_csv("penguins.csv", index=False)
    return lambda *words: Outcome(main(list(map(str, words))), *capsys.readouterr())
