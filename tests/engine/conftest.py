import pytest


@pytest.fixture(autouse=True)
def _draw_nothing(no_pictures):
    pass
