"""The results that a family quotes from its paper."""

from importlib import resources

import pandas as pd


def read_published(package: str | None) -> pd.DataFrame:
    with resources.files(str(package)).joinpath("published.csv").open() as file:
        return pd.read_csv(file)
