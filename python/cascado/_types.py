"""Type aliases for arrays and paths."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Bools = NDArray[np.bool_]
type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Pixels = NDArray[np.uint8]
type StrPath = str | PathLike[str]
type Table = NDArray[np.floating[Any]]
"""A (rows, columns) array of float32 or float64."""
