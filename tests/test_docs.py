"""The manual's links, commands, settings and imports exist."""

import pkgutil
import re

import pytest
from harness import PROJECT
from test_remedies import faults_in

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(PROJECT.glob("docs/*.md"))]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
# What the docs and examples of 0.3.0 showed, and what its registered models name.
KEPT_NAMES = [
    "soyops:Detector.load",
    "soyops.components.definition:component",
    "soyops.components.fetch_data:fetch_data",
    "soyops.components.validate_data:validate_data",
    "soyops.data.store:load_dataset",
    "soyops.pipelines.placement:place",
    "soyops.registry.pyfunc:_load_pyfunc",
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text("utf-8"))):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_their_options_exist(page):
    text = page.read_text("utf-8")
    commands = re.findall(r"^(soyops [^#&\n]*)", "".join(FENCED.findall(text)), re.MULTILINE)
    commands += re.findall(r"`(soyops \w[^`\n]*)`", text)
    assert [fault for command in commands for fault in faults_in(f"`{command.strip()}`")] == []


@pytest.mark.parametrize("name", KEPT_NAMES)
def test_what_an_earlier_manual_showed_can_still_be_imported(name):
    assert callable(pkgutil.resolve_name(name))
