"""The manual says what the product does."""

import ast
import re
import tomllib

import click
import pytest
from pydantic import BaseModel

import setfleet
from setfleet.cli import robot
from setfleet.cli.main import setfleet as root
from setfleet.system.configuration.config import RunConfig, resolve
from setfleet.system.studies.study import read_study, variants
from tests.manual import PAGES, ROOT, blocks, commands

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def parse(words):
    """As the command would, without carrying it out."""
    if robot.parse(words):
        return
    command = root
    while isinstance(command, click.Group):
        command, words = command.commands[words[0]], words[1:]
    given = command.make_context(command.name, words).params
    for assignment in given.get("assignments", ()):
        assert assignment.partition("=")[0] in set(setting_names(RunConfig))


def test_every_command_that_is_shown_is_accepted():
    shown = [words for page in PAGES for words in commands(page)]
    assert len(shown) > 40
    for words in shown:
        parse(words)


def setting_names(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from setting_names(type(field.default), f"{name}.")
        else:
            yield prefix + name


def test_every_setting_and_python_name_is_described():
    manual = "".join(page.read_text() for page in PAGES)
    described = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    described |= set(re.findall(r"setfleet\.(\w+)", manual))
    names = {name.rpartition(".")[2] for name in setting_names(RunConfig)} | set(setfleet.__all__)
    assert not names - described


def test_type_checkers_see_the_names_that_exist():
    stub = ast.parse((ROOT / "setfleet" / "__init__.pyi").read_text())
    imported = {
        alias.name: f"setfleet.{line.module}"
        for line in stub.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }
    assert imported == {name: getattr(setfleet, name).__module__ for name in setfleet.__all__}


@pytest.mark.parametrize("name", ["configuration.md", "offline.md"])
def test_the_config_files_that_are_shown_are_valid(name):
    [block] = blocks(name, "toml")
    assert resolve({"task": "can", **tomllib.loads(block)}) != resolve({"task": "can"})


@pytest.mark.parametrize("study", sorted(ROOT.glob("examples/studies/*.toml")), ids=lambda path: path.name)
def test_every_line_of_a_shipped_study_is_valid_and_unlike_the_others(study):
    found = variants(read_study(study))
    assert len({resolve(variant.settings).to_toml() for variant in found}) == len(found) > 0
