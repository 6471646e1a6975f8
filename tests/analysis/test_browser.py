"""A report in a real browser, with no network."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import sgjax
from sgjax.analysis import overview, plots
from sgjax.analysis.section import Section
from sgjax.config.runs import Result
from tests.toy import toy_family

USERS_TEXT = "<img src=x onerror=\"document.title='ran'\"> & $5"
OFFLINE = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
if hasattr(os, "geteuid") and os.geteuid() == 0:
    OFFLINE.append("--no-sandbox")  # Root cannot have one.
PROBE = """[
  document.title,
  document.images.length > 0 && [...document.images].every(image => image.naturalWidth > 0),
  document.querySelectorAll("[href], [src]:not([src^='data:'])").length,
  document.documentElement.scrollWidth <= innerWidth,
  document.querySelector("li").textContent,
]"""


def in_browser(report, expression, window=700):
    """The items of a JavaScript array, once the page has loaded."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("it needs chromium or google-chrome on PATH")
    page = Path("alone.html").resolve()  # Away from figures/, which it must not need.
    script = f'onload = () => {{ document.body.textContent = {expression}.join("|") }}'
    page.write_text(f"{Path(report).read_text()}<script>{script}</script>")
    command = [browser, *OFFLINE, f"--user-data-dir={page.parent / 'profile'}", "--dump-dom"]
    command += [f"--window-size={window},900", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.S)[1]).split("|")


def test_a_report_shows_its_figures_and_users_text_and_needs_no_network():
    family = toy_family(
        execute=lambda job: (Result(run, {"error": run.settings.noise}) for run in job.pending),
        present=lambda tables: [
            overview.against_setting(tables, "noise", "error", "error2"),
            Section(USERS_TEXT, USERS_TEXT, [USERS_TEXT]),
        ],
    )
    sgjax.sweep(family, out="out", noise=[0.1, 0.5], seeds=[0, 1])
    assert in_browser("out/report.html", PROBE) == ["Toy", "true", "0", "true", USERS_TEXT]


def test_figures_have_one_scale_unless_they_are_wider_than_the_page():
    def present(tables):
        sections = []
        for inches in (2, 3.3, 6.75, 12):
            figure = plots.PaperFigure((inches, 1))
            figure.subplots()
            sections.append(Section("Figure", figure_name=f"wide_{inches}", figure=figure))
        return sections

    family = toy_family(
        execute=lambda job: (Result(run, {"error": 1.0}) for run in job.pending), present=present
    )
    sgjax.sweep(family, out="out", seeds=0)
    widths = "[...document.images, document.body].map(element => element.clientWidth)"
    *fitting, widest, page = map(int, in_browser("out/report.html", widths, window=1200))
    scales = []
    for inches, pixels in zip((2, 3.3, 6.75), fitting, strict=True):
        pdf = Path(f"out/figures/wide_{inches}.pdf").read_bytes()
        points = float(re.search(rb"MediaBox \[ 0 0 (\S+)", pdf)[1])
        scales.append(pixels / points)
    assert max(scales) < 1.02 * min(scales)
    assert max(fitting) < widest <= page
