"""Reads the manual's pages. CONTRIBUTING.md says what the comments in them mean."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt
from support import ROOT

PAGES = ["README.md", "CONTRIBUTING.md", "examples/README.md"]
PAGES += sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))


@dataclass(frozen=True)
class Block:
    """A fenced block. `excuse` is the reason for which it is not run, if it is not."""

    language: str
    text: str
    excuse: str

    @property
    def file_name(self):
        """The name that a first line such as `# site.toml` tells the reader to save it under."""
        named = re.match(r"# ([\w.-]+\.(?:py|toml))\n", self.text)
        return named and named[1]


class Page:
    def __init__(self, path):
        self.path, self.text = ROOT / path, (ROOT / path).read_text()
        self._tokens = MarkdownIt().enable("table").parse(self.text)

    @property
    def blocks(self):
        blocks = []
        for before, token in zip([None, *self._tokens], self._tokens, strict=False):
            if token.type == "fence":
                excuse = before and re.search(r"<!-- not run: (.+?) -->", before.content, re.S)
                blocks.append(Block(token.info, token.content, excuse[1] if excuse else ""))
        return blocks

    @property
    def givens(self):
        """The files that the reader is taken to have: their sources, and their names here."""
        comments = "".join(token.content for token in self._tokens if token.type == "html_block")
        found = re.findall(r"<!-- given: (\S+)(?: as (\S+))? -->", comments)
        return [(source, name or source) for source, name in found]

    @property
    def links(self):
        spans = [span for token in self._tokens for span in token.children or ()]
        return [link for span in spans if (link := span.attrGet("href") or span.attrGet("src"))]

    @property
    def anchors(self):
        """The headings' names, as GitHub makes them."""
        pairs = zip(self._tokens, self._tokens[1:], strict=False)
        titles = [title.content for token, title in pairs if token.type == "heading_open"]
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
