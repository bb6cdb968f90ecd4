"""The manual is whole and its code runs. With WRITE_IMAGES=1, a block that a picture follows also redraws it."""

import os
import re
import tomllib
from pathlib import Path

import matplotlib
import pytest

import contirt as ct

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```python\n" in page.read_text("utf-8")
]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\s*!\[[^\]]*\]\((images/[^)]+)\))?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for code, image in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(code, str(page), "exec"), names)
        if image:
            assert plt.get_fignums(), f"the block before {image} draws nothing"
            if os.environ.get("WRITE_IMAGES"):
                (page.parent / image).parent.mkdir(exist_ok=True)
                plt.savefig(page.parent / image, dpi=100, bbox_inches="tight")
            assert (page.parent / image).exists()
        plt.close("all")


def test_every_page_is_in_the_navigation_and_the_readme():
    pages = sorted(page.name for page in (ROOT / "docs").glob("*.md"))
    sections = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    assert sorted(page for section in sections for listed in section.values() for page in listed) == pages
    assert sorted(set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8")))) == pages


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: contirt\.(\w+)$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(ct.__all__)
