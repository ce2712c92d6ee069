"""The pages are short and current, and what they point to exists."""

import re
import tomllib

import pytest

from clients.policy.consent import _ConsentFile
from fedvrl.cli.main import build_app
from fedvrl.privacy.ledger import Budget
from fedvrl.study import Study, sections
from simulations.sweeps.plan import Grid, Setup
from tests.docs.pages import PAGES, README, ROOT, anchors, code, links
from tools import reference


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_broken_link_or_anchor_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `[a.B]` c\n[1](#ab-c) [2](a.md#ab) ![3](b.svg)\n```sh\n# d\n```\n[4](#d)")
    assert broken_links(page) == ["a.md#ab", "b.svg#", "a.md#d"]


def test_the_index_leads_to_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {README, index} - {file for file, _ in links(index)} == set()


def test_the_readme_and_the_manual_keep_to_their_word_limits():
    def words(files):
        return sum(len(file.read_text("utf-8").split()) for file in files)

    assert words([README]) <= 800
    assert words([*PAGES[1:], *(ROOT / "docs").rglob("*.svg")]) <= 30_000


def test_the_files_that_the_pages_and_the_source_name_exist():
    packages = ("fedvrl", "strategies", "clients", "simulations")
    source = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    path = rf"`((?:{'|'.join(packages)}|tests|examples)/[\w/.-]+)`"
    named = {name for page in PAGES for name in re.findall(path, page.read_text("utf-8"))}
    named |= {n for file in source for n in re.findall(r"docs/\S+\.md", file.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_every_toml_example_parses():
    assert all(tomllib.loads(block) for page in PAGES for block in code(page, "toml"))


def test_the_commands_and_options_shown_exist():
    commands, shown = build_app().commands, set()
    for page in set(PAGES) - {reference.FOLDER / "commands.md"}:
        for name, rest in re.findall(r"(?m)(?:^ *|`)fedvrl ([a-z]+)([^`#\n]*)", page.read_text()):
            if name not in commands:  # in prose, a line may start with the project's name
                assert "--" not in rest, f"{page.name}: fedvrl {name}"
                continue
            options = {o for p in commands[name].params for o in (*p.opts, *p.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", rest)) <= options, f"{page.name}: {name}{rest}"
            shown.add(name)
    assert shown == set(commands)


def test_the_generated_pages_are_current():
    for path, text in reference.pages().items():
        assert path.read_text("utf-8") == text, "Run: python -m tools.reference"


def test_every_setting_is_on_the_page_of_settings():
    """A key is listed only if a docstring follows its field."""
    page = (reference.FOLDER / "study.md").read_text("utf-8")
    tables = (sections.PartySpec, sections.Linkage, sections.TreeSettings, sections.Privacy)
    for model in (Study, *tables, sections.Column, _ConsentFile, Budget, Setup, Grid):
        for key in model.model_fields:
            assert re.search(rf"(?m)^- `{key}\b|`\[{key}[].]", page), f"{model.__name__}.{key}"
