"""Reads the manual's code blocks."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    """The words after `setfleet`, without any [optional] ones."""
    text = "\n".join(blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|[ ])setfleet ([^&#\n]*)", text, re.MULTILINE)
    return [shlex.split(re.sub(r" \[.*?\]+", "", line)) for line in lines]
