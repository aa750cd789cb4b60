"""Gaussian vectors rewritten as mean + root·z, so that centred and non-centred ones read alike."""

from dataclasses import dataclass

import numpy as np
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.linear_forms import LinearForm, positions_in
from bayesaudit.inference.collapse.reading import ModelReader, kind
from bayesaudit.inference.collapse.tape import ONE
from bayesaudit.inference.multilevel.terms import MAX_WIDTH, MIN_KNOWN_LEVELS
from bayesaudit.models.pymc.tensors import COPYING, Tensor, before, operation
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

_TRANSFORMS = {"Normal": "NoneType", "MvNormal": "NoneType", "ZeroSumNormal": "ZeroSumTransform"}


@dataclass(frozen=True, eq=False)
class Standardised:
    """A variable's coordinates as m vectors of r entries. Its inputs on the tape now hold z."""

    inputs: Positions
    """Shape (m, r)."""
    mean: LinearForm
    """Shape (m, r)."""
    root: LinearForm
    """Lower triangular, shaped (m or 1, r, r)."""

    def to_declared(self, points: Matrix) -> tuple[Matrix, Vector]:
        """Its own coordinates, and their log Jacobian, at values of all the tape's inputs."""
        mean, root = self._at(points)
        diagonal = np.broadcast_to(np.diagonal(root, axis1=2, axis2=3), mean.shape)
        own = mean + (root @ points[:, self.inputs, None])[..., 0]
        return own, np.log(np.abs(diagonal)).sum(axis=(1, 2))

    def standardise(self, points: Matrix) -> None:
        """In place, from its own coordinates to z. Its parents must have had their turn."""
        mean, root = self._at(points)
        z = points[:, self.inputs] - mean
        for k in range(z.shape[-1]):
            z[..., k] /= root[..., k, k]
            z[..., k + 1 :] -= root[..., k + 1 :, k] * z[..., k, None]
        points[:, self.inputs] = z

    def _at(self, points: Matrix) -> tuple[Matrix, Matrix]:
        tape = self.mean.tape
        return tape.values(points, self.mean.slots()), tape.values(points, self.root.slots())


def standardised(reader: ModelReader, rv: Tensor) -> Standardised | None:
    """Rewrite it for the reader. None if it is standard already, and `Obstacle` if unsuited."""
    name, span, tape = kind(rv), reader.spans[rv], reader.tape
    if type(reader.graphs.transforms[rv]).__name__ != _TRANSFORMS.get(name) or len(span) < 2:
        raise Obstacle("it is not a Gaussian vector")
    given, z = reader.parameters(rv), reader.linear.form(reader.stand_in(rv))
    width = z.shape[-1] if name == "MvNormal" else 1
    if width > MAX_WIDTH or width == len(span):
        raise Obstacle("it is one long vector")
    if name == "ZeroSumNormal":
        mean, root = LinearForm.of(tape, 0.0), reader.plain.form(given[0])
    else:
        mean = reader.linear.form(given[0]).broadcast(z.shape)
        root = _root(reader, given[1]) if name == "MvNormal" else reader.plain.form(given[1])
    if (mean.rows.indices == ONE).all() and (root.rows.indices == ONE).all():
        if name != "MvNormal" and not mean.rows.nnz and (root.monomials()[1] == 1).all():
            return None
        if len(span) < MIN_KNOWN_LEVELS:
            raise Obstacle("it is a few fixed effects")
    root, inputs = root.condensed(), span.reshape(-1, width)
    if name == "Normal":
        root = root.broadcast(z.shape)
    elif root.size != width**2:
        raise Obstacle("it has several covariances")
    if name == "MvNormal":
        transposed = root.take(positions_in((width, width)).T)
        value = mean + reader.linear.matrix_product(z, transposed)
    else:
        value = mean + root.times(z)
    reader.replace(rv, value)
    mean = mean.take(positions_in(inputs.shape) % mean.size)
    return Standardised(inputs, mean, root.take(positions_in(root.shape).reshape(-1, width, width)))


def _root(reader: ModelReader, covariance: Tensor) -> LinearForm:
    """PyMC multiplies a given Cholesky factor out. Factorising it again would lose digits."""
    product = before(covariance, (*COPYING, DimShuffle)).owner
    if product and isinstance(operation(product), Dot):
        left, right = map(reader.plain.form, product.inputs)
        at = positions_in(left.shape)
        if left.shape == right.shape == left.shape[-1:] * 2:
            is_lower = not left.take(at[np.triu_indices(len(at), 1)]).rows.nnz
            if is_lower and not (left - right.take(at.T)).rows.nnz:
                return left
    return reader.plain.cholesky(reader.plain.form(covariance))
