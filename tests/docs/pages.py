"""The manual's pages, as a Markdown parser sees them."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.needs import ROOT

PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/*.md", "definitions/README.md")
    for path in sorted(ROOT.glob(pattern))
]


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(page):
    fences = [each for each in tokens(page) if each.type == "fence"]
    return [Block(f"{page}:{each.map[0] + 1}", each.info, each.content) for each in fences]


def inline(page, *types):
    return [each for token in tokens(page) for each in token.children or () if each.type in types]


def links(page):
    return [
        each.attrs.get("href") or each.attrs["src"] for each in inline(page, "link_open", "image")
    ]


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    titles = [found[at + 1].content for at, each in enumerate(found) if each.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
