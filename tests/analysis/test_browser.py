"""A report in a real browser, with no network."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import sgjax
from sgjax.analysis import overview
from sgjax.analysis.section import Section
from sgjax.config.runs import Result
from tests.toy import toy_family

USERS_TEXT = "<img src=x onerror=\"document.title='ran'\"> & $5"
OFFLINE = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),  # Root cannot have one.
]
PROBE = """<script>addEventListener("load", () => { document.body.textContent = [
  document.title,
  document.images.length > 0 && [...document.images].every(image => image.naturalWidth > 0),
  document.querySelectorAll("[href], [src]:not([src^='data:'])").length,
  document.documentElement.scrollWidth <= innerWidth,
  document.querySelector("li").textContent,
].join("|") })</script>"""


def test_a_report_shows_its_figures_and_users_text_and_needs_no_network():
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("it needs chromium or google-chrome on PATH")
    family = toy_family(
        execute=lambda job: (Result(run, {"error": run.settings.noise}) for run in job.pending),
        present=lambda tables: [
            overview.against_setting(tables, "noise", "error", "error2"),
            Section(USERS_TEXT, USERS_TEXT, [USERS_TEXT]),
        ],
    )
    sgjax.sweep(family, out="out", noise=[0.1, 0.5], seeds=[0, 1])
    page = Path("alone.html").resolve()  # Away from figures/, which it must not need.
    page.write_text(Path("out/report.html").read_text() + PROBE)
    command = [browser, *OFFLINE, f"--user-data-dir={page.parent / 'profile'}", "--dump-dom"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=120)
    seen = html.unescape(re.search("<body>(.*)</body>", shown.stdout, re.S)[1])
    assert seen.split("|") == ["Toy", "true", "0", "true", USERS_TEXT]
