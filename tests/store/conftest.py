from pathlib import Path

import pytest

from sgjax.engine.wave import Wave


@pytest.fixture(autouse=True)
def _users_folder(no_pictures, monkeypatch, _work_in_a_scratch_directory):
    monkeypatch.syspath_prepend(Path.cwd())


@pytest.fixture
def steps_taken(monkeypatch):
    """The step at which each chunk of training began."""
    steps = []
    advance = Wave.advance
    monkeypatch.setattr(Wave, "advance", lambda wave: (steps.append(wave.step), advance(wave)))
    return steps
