"""The table that ships with jaxlr."""

from pathlib import Path

import pandas as pd

IRIS = Path(__file__).with_name("iris.csv")


def iris() -> tuple[pd.DataFrame, pd.Series]:
    """Four measurements, in centimetres, and the species of 150 flowers.

    From R. A. Fisher, "The use of multiple measurements in taxonomic problems" (1936), as in
    scikit-learn's copy, which corrects two rows of the UCI one.

    >>> X, y = iris()
    >>> X.shape, y.unique().tolist()
    ((150, 4), ['setosa', 'versicolor', 'virginica'])
    """
    table = pd.read_csv(IRIS)
    return table.drop(columns="species"), table["species"]
