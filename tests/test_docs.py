"""Every Python block of the manual runs, each page in an empty folder, and the main example."""

import re
import subprocess
import sys

import pytest

import datasource as ds

from .helpers import ROOT, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def run(script, folder):
    options = {"cwd": folder, "env": environment(), "capture_output": True, "text": True}
    result = subprocess.run([sys.executable, script], **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text(code_in(page))
    run("page.py", tmp_path)


def test_links_lead_somewhere():
    targets = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert [target for target in targets if not target.exists()] == []
    assert set(PAGES[1:]) <= set(targets)


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in ds.__all__ if not re.search(rf"`{name}\b", page)] == []
    assert all(getattr(ds, name) for name in ds.__all__)


def test_the_digits_example_learns(tmp_path):
    output = run(ROOT / "examples" / "digits.py", tmp_path)
    assert float(re.search(r"accuracy ([\d.]+)%", output)[1]) > 93
