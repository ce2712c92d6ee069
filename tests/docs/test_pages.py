"""What the pages point to exists."""

import re

import pytest

from fedvrl.cli.main import build_app
from tests.docs.pages import PAGES, README, ROOT, anchors, links
from tools import api_reference


def broken_links(page):
    return [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_broken_link_or_anchor_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `[a.B]` c\n[1](#ab-c) [2](a.md#ab) ![3](b.svg)\n```sh\n# d\n```\n[4](#d)")
    assert broken_links(page) == ["a.md#ab", "b.svg#", "a.md#d"]


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {README} - {file for file, _ in links(README)} == set()


def test_the_commands_and_options_shown_exist():
    commands, shown = build_app().commands, set()
    for page in PAGES:
        for name, rest in re.findall(r"(?m)(?:^ *|`)fedvrl ([a-z]+)([^`#\n]*)", page.read_text()):
            if name not in commands:  # in prose, a line may start with the project's name
                assert "--" not in rest, f"{page.name}: fedvrl {name}"
                continue
            options = {o for p in commands[name].params for o in (*p.opts, *p.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", rest)) <= options, f"{page.name}: {name}{rest}"
            shown.add(name)
    assert shown == set(commands)


def test_the_api_reference_is_current():
    written = api_reference.PAGE.read_text("utf-8")
    assert written == api_reference.page(), "Run: python -m tools.api_reference"
