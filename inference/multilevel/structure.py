"""A latent Gaussian model: what is recognised in a declaration, and all that its sampler sees."""

from dataclasses import dataclass

from bayesaudit.inference.collapse.tape import Tape
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import LinearPredictor
from bayesaudit.numerics.arrays import Positions, Vector


@dataclass(frozen=True, eq=False)
class LatentGaussian:
    """Global parameters φ with any prior, and for each term a (q, J) array z of standard normals.

    The term's effects are u = Λ(φ)·z, shaped (r, J), and η = offset + X·β(φ) + Σ Z·u. A point is φ
    and then each term's z. Its log density is the `log_prior`, that of every z, and the likelihood.
    """

    likelihood: RowLikelihood
    predictor: LinearPredictor
    tape: Tape
    """It computes the functions of φ that follow, which are given by their slots."""
    inputs: Positions
    """Which of the tape's inputs φ is. Those slots depend on no other."""
    start: Vector
    """A value of φ at which the density is finite."""
    log_prior: int
    """Of φ, with its Jacobian and every constant."""
    coefficients: Positions
    """β, shaped (p,)."""
    shapes: Positions
    """The likelihood's."""
    loadings: tuple[Positions, ...]
    """Each term's Λ, shaped (r, q)."""
