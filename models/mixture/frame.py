"""Standard units for the rows, and the way between them and the parameters that users see."""

from dataclasses import dataclass

import numpy as np

from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.shape import Shape, diagonals
from bayesaudit.numerics.arrays import Array, Matrix, Vector

_INSIDE = 1 - 1e-14
"""Keeps a correlation matrix positive definite when rounding has put it on the boundary."""


@dataclass(frozen=True, eq=False)
class Frame:
    """A row in standard units is (row − origin) / scale."""

    shape: Shape
    columns: tuple[str, ...]
    origin: Vector
    scale: Vector
    """The same for all columns under a spherical covariance."""

    @property
    def log_volume(self) -> float:
        """What a row's log density loses on the way back to the user's units."""
        return float(np.log(self.scale).sum())

    @property
    def log_volume_of_parameters(self) -> float:
        """The same for a density of all the means and covariance entries."""
        per_group = (self.shape.size + 1) * float(np.log(self.block_scale).sum())
        return self.shape.components * self.log_volume + self.shape.groups * per_group

    @property
    def block_scale(self) -> Matrix:
        """The scale of each block's columns, shape (blocks, size)."""
        return self.shape.split(self.scale)[: self.shape.blocks]

    def standard(self, values: Matrix) -> Matrix:
        """Rows (n, d) in standard units, as contiguous columns (d, n)."""
        columns = np.subtract(values.T, self.origin[:, None], order="C")
        columns /= self.scale[:, None]
        # So that the square of an absurd new value stays finite.
        return np.clip(columns, -1e100, 1e100, out=columns)

    @property
    def sd_dims(self) -> tuple[str, ...]:
        """The dimensions along which the sds differ."""
        return {"tied": ("column",), "spherical": ("component",)}.get(
            self.shape.covariance, ("component", "column")
        )

    @property
    def layout(self) -> Layout:
        """Weights, means, sds and, where the covariance has them, correlations."""
        shape, names = self.shape, self.columns
        coords: dict[str, tuple[object, ...]] = {
            "component": tuple(range(shape.components)),
            "column": names,
        }
        dims = {"weight": ("component",), "mean": ("component", "column"), "sd": self.sd_dims}
        if shape.size > 1:
            pairs = zip(*np.triu_indices(shape.size, 1), strict=True)
            coords["pair"] = tuple(f"{names[first]}, {names[second]}" for first, second in pairs)
            dims["correlation"] = (*self.sd_dims[:-1], "pair")
        variables = []
        for name, own in dims.items():
            cells = [str(value) for value in coords[own[0]]]
            if len(own) == 2:
                cells = [f"{cell}, {value}" for cell in cells for value in coords[own[1]]]
            variables.append(Variable(name, tuple(f"{name}[{cell}]" for cell in cells), own))
        if shape.components == 1:
            variables[0] = Variable("weight", (), dims["weight"], shown=())
        return Layout(tuple(variables), coords)

    def draws(self, components: Components) -> Draws:
        """A batch of components as the user sees them."""
        shape, covariances = self.shape, components.covariances
        sds = np.sqrt(diagonals(covariances))
        sizes = {"component": shape.components, "column": shape.dimension}
        sd_shape = (len(sds), *(sizes[dim] for dim in self.sd_dims))
        draws = {
            "weight": np.exp(components.log_weights),
            "mean": self.origin + self.scale * components.means,
            "sd": (sds * self.block_scale).reshape(sd_shape),
        }
        if shape.size > 1:
            first, second = np.triu_indices(shape.size, 1)
            pairs = covariances[..., first, second] / (sds[..., first] * sds[..., second])
            draws["correlation"] = pairs.reshape(*sd_shape[:-1], -1)
        return draws

    def reordered(self, draws: Draws, order: Array) -> Draws:
        """With component ``order[s, k]`` of draw s in place k."""
        shared = ("sd", "correlation") if self.shape.covariance == "tied" else ()
        return {
            name: values if name in shared else values[np.arange(len(values))[:, None], order]
            for name, values in draws.items()
        }

    def components(self, draws: Draws) -> Components:
        """The reverse of `draws`."""
        shape = self.shape
        sds = draws["sd"].reshape(-1, *shape.of_blocks[:-1]) / self.block_scale
        covariances = sds[..., :, None] * sds[..., None, :]
        if shape.size > 1:
            first, second = np.triu_indices(shape.size, 1)
            correlations = draws["correlation"].reshape(*sds.shape[:-1], -1)
            covariances[..., first, second] *= _INSIDE * correlations
            covariances[..., second, first] = covariances[..., first, second]
        means = (draws["mean"] - self.origin) / self.scale
        return Components.of(shape, draws["weight"], means, covariances)
