import re
import subprocess
import sys

import pytest

from raysys.config import load_settings, parse_values, preset_names
from tests.processes import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_settings_page_is_current():
    generated = subprocess.run([sys.executable, ROOT / "docs" / "generate_settings.py"], capture_output=True, text=True)
    assert generated.stdout == (ROOT / "docs" / "settings.md").read_text()


@pytest.mark.parametrize("preset", preset_names())
def test_each_preset_loads_and_is_documented(preset):
    assert (load_settings(preset) == load_settings()) == (preset == "default")
    assert f"`{preset}`" in (ROOT / "docs" / "training.md").read_text()


def test_links_and_settings_in_the_docs_exist():
    text = {page: page.read_text() for page in PAGES}
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([\w./-]+)(?:#.*?)?\)", text[page])]
    assert links
    assert [link for link in links if not link.exists()] == []
    assignments = re.findall(r"--set ([a-z_.]+=[\w./-]+)", " ".join(text.values()))
    assert assignments
    load_settings("paper", parse_values(assignments))
