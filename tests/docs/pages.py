"""The manual's pages, read as a Markdown renderer reads them."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def code(page, *languages):
    """The page's code blocks in these languages; "" is a block that names none."""
    blocks = (token for token in tokens(page) if token.type in ("fence", "code_block"))
    return [block.content for block in blocks if block.info in languages]


def links(page):
    """The file and the anchor of each link or image that stays in the repository."""
    for token in tokens(page):
        for child in token.children or ():
            target = child.attrs.get("href") or child.attrs.get("src")
            if target and "://" not in target:
                file, _, anchor = target.partition("#")
                yield ((page.parent / file).resolve() if file else page), anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    read, seen = tokens(page), Counter()
    for opening, heading in pairwise(read):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children).lower()
            slug = re.sub(r"[^\w -]", "", text).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1
