"""Data sets that ship with the package."""

from pathlib import Path

import pandas as pd

from bayesaudit.errors import check_choice

EXAMPLES = ("penguins",)


def example(name: str = "penguins") -> pd.DataFrame:
    """A fresh copy of an example data set.

    Parameters
    ----------
    name : {"penguins"}
        ``"penguins"``: 344 penguins measured near Palmer Station, Antarctica, by Kristen Gorman
        and the Palmer Station LTER, as published by Horst, Hill and Gorman (2020) under CC0.

    Returns
    -------
    DataFrame
        With its missing values left in.

    Examples
    --------
    >>> ba.example("penguins").species.value_counts().to_dict()
    {'Adelie': 152, 'Gentoo': 124, 'Chinstrap': 68}
    """
    check_choice("name", name, EXAMPLES)
    return pd.read_csv(Path(__file__).parent / "shipped" / f"{name}.csv")
