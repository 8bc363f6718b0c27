"""The manual's pages, and the code in them."""

import re
from typing import NamedTuple

from small_models import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


class Snippet(NamedTuple):
    name: str
    language: str
    code: str


SNIPPETS = [
    Snippet(f"{page.stem}-{number}", *found)
    for page in PAGES
    for number, found in enumerate(re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
]


def written_in(language):
    return [snippet for snippet in SNIPPETS if snippet.language == language]


def on_ports_of(server, code):
    """The manual names the default ports, which may be taken."""
    return code.replace("localhost:8000", server.http).replace("localhost:8001", server.grpc)
