import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

import datasource as ds

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

LAUNCHER_PREFIXES = ("RANK", "WORLD_SIZE", "OMPI_COMM", "PMI_", "SLURM_", "DATASOURCE_")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """Default settings, no rank and an empty temporary folder, which is the fixture's value."""
    for name in [name for name in os.environ if name.startswith(LAUNCHER_PREFIXES)]:
        monkeypatch.delenv(name)
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "no-config"))
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    ds.config.reload()
    yield temporary
    ds.config.reload()
