import pytest

from datasource.cli import main


@pytest.fixture
def run(capsys):
    """Runs a command. Gives its output and, if it is to fail, its one line of error after it."""

    def run(command, status=0):
        try:
            found = main(command.split())
        except SystemExit as stop:
            found = stop.code
        out, err = capsys.readouterr()
        assert (found, len(err.splitlines())) == (status, bool(status)), err
        return out + err

    return run
