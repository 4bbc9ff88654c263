from pathlib import Path

import pytest
from hypothesis import settings

from unmasklab.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Counts of texts stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNMASKLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def at_root(monkeypatch):
    """Shipped configs name their files from the repository's root."""
    monkeypatch.chdir(ROOT)


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, and gives its standard output."""

    def run(*arguments):
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must be refused, and gives the message."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert (stop.value.code, output.out) == (2, "")
        return output.err

    return run
