"""Names for the arrays that pass between the layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float64]
type Matrix = NDArray[np.float64]
type Array = NDArray[Any]
type Mask = NDArray[np.bool_]
type Positions = NDArray[np.intp]
