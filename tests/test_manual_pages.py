"""The manual's links resolve, and its reference leaves nothing out."""

import dataclasses
import re

import pytest

from sgjax import cli, extend, families
from sgjax.config.settings import Settings, Spec, specs
from sgjax.engine.optim import NetworkSettings
from tests.helpers import ROOT

PAGES = sorted(ROOT.glob("docs/**/*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    """The file and the anchor of each relative one."""
    for link in re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def described(*pages):
    """The names with which the pages' code spans start."""
    text = "".join(prose(ROOT / f"docs/reference/{page}.md") for page in pages)
    return {re.match(r"[\w-]*", span)[0] for span in re.findall(r"`([^`]+)`", text)}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=lambda page: page.name)
def test_every_link_resolves(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert PAGES and not {*PAGES} - {target for target, _ in links(ROOT / "README.md")}


def test_the_reference_has_every_member_of_a_task():
    class Empty(extend.Task):
        data = init = loss = evaluate = None

    members = public(Empty(extend.TrainingSettings())) | extend.Seq2SeqTask.__abstractmethods__
    assert not members - described("task")


def test_the_reference_has_every_name_for_writing_a_family():
    assert not {*extend.__all__} - described("task", "settings")


def test_the_reference_has_all_that_settings_can_declare():
    details = {field.name for field in dataclasses.fields(Spec)} - {
        "name",
        "kind",
        "default",
        "help",
        "optional",
    }
    fields = {name for name, spec in specs(NetworkSettings).items() if not spec.derived}
    assert not (details | fields | public(Settings)) - described("settings")


def test_the_reference_has_every_flag_that_all_sweeps_share(capsys):
    flags = []
    for name in families.BUILT_IN:
        with pytest.raises(SystemExit):
            cli.launch(families.load(name), arguments=["--help"])
        flags.append({*re.findall(r"(?m)^  (--\w+)", capsys.readouterr().out)})
    shared = set.intersection(*flags)
    assert {"--out", "--seeds", "--find", "--baseline", "--layout"} <= shared
    assert not shared - described("flags")


def test_the_reference_says_which_settings_are_traced():
    rows = re.findall(r"(?m)^\| (`--.*?) \|( Yes | )\|", prose(ROOT / "docs/reference/flags.md"))
    said = {flag: "Yes" in cell for row, cell in rows for flag in re.findall(r"--(\w+)", row)}
    declared = {spec.flag: spec.traced for spec in specs(extend.Seq2SeqSettings).values()}
    assert "seeds" in said and said.items() <= declared.items()
