import re

import pytest

from small_models import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SNIPPETS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in sorted(PAGES)
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search(r"^import whimbrel$", code, re.MULTILINE) and "install_as" not in code
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_whole_python_example_runs(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code, {})


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
