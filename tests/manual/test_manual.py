"""The reference gives every public signature as it is, and the manual's links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import pcakernel_fast
from pcakernel_fast import datasets, plot, theory

DOCS = Path(__file__).parents[2] / "docs"
PUBLIC = {
    name: getattr(module, name)
    for module in (pcakernel_fast, datasets, plot, theory)
    for name in module.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_has_the_signature(name):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(PUBLIC[name]).parameters.values()
    ]
    reference = " ".join((DOCS / "reference.md").read_text(encoding="utf-8").split())
    assert f"{name}{inspect.Signature(bare)}".replace("'", '"') in reference


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = DOCS / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
