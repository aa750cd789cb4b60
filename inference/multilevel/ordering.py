"""The order in which a latent Gaussian model's blocks are conditioned, and its packed constants."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayesaudit.inference.multilevel.programs import outputs_and_gradients, packed_program
from bayesaudit.inference.multilevel.rows import packed_rows
from bayesaudit.inference.multilevel.structure import LatentGaussian
from bayesaudit.models.glm.predictor import EffectTerm, SmoothTerm
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector

MAX_FEW_EFFECTS = 40
"""With so few, a term's sd is uncertain enough to make a funnel with the intercept."""


@dataclass(frozen=True, eq=False)
class Block:
    """A term, and where it lies."""

    term: EffectTerm
    design: csr_array
    slots: Positions
    """Of its loading, shaped (r, q)."""
    effects: slice
    """In the kernel's table."""
    coordinates: slice
    """In the sampler's point."""
    normals: slice
    """In the model's point."""


class Ordering:
    """The scales; terms with few levels; the other global parameters; terms with many levels.

    A block is conditioned on the earlier ones, with the later ones integrated out. The *leading*
    blocks are all but the terms with many levels.
    """

    def __init__(self, latent: LatentGaussian) -> None:
        self.latent, terms = latent, latent.predictor.terms
        every_slot = np.concatenate([np.empty(0, np.intp), *latent.loadings], axis=None)
        is_scale = latent.tape.inputs_of(every_slot)[latent.inputs]
        self.parameters = np.argsort(~is_scale, kind="stable")
        """The positions in φ of the scales, which set the loadings, and then of the others."""
        self.n_scales, self.n_others = int(is_scale.sum()), int((~is_scale).sum())
        counts = [
            slots.shape[1] * t.n_levels for t, slots in zip(terms, latent.loadings, strict=True)
        ]
        starts = len(is_scale) + np.cumsum([0, *counts])
        self.size, self.n_few = int(starts[-1]), sum(map(_is_few, terms))
        self.blocks: list[Block] = []
        place = own = self.n_scales
        order = sorted(range(len(terms)), key=lambda k: (not _is_few(terms[k]), terms[k].n_levels))
        for count in range(len(terms) + 1):
            if count == self.n_few:
                self.others, self.first_other = slice(place, place + self.n_others), own
                place, own = place + self.n_others, own + self.n_others
            for k in order[count : count + 1]:
                width = terms[k].width * terms[k].n_levels
                spans = (place, place + width), (own, own + counts[k]), starts[k : k + 2]
                slices = (slice(*span) for span in spans)
                self.blocks.append(Block(terms[k], terms[k].matrix(), latent.loadings[k], *slices))
                place, own = place + width, own + counts[k]
        self.first_output, self.n_leading = place, self.first_other + self.n_others
        self.few, self.many = self.blocks[: self.n_few], self.blocks[self.n_few :]
        inputs = latent.inputs[self.parameters]
        outputs = np.concatenate([[latent.log_prior], latent.coefficients, latent.shapes])
        self.n_outputs = len(outputs)
        self.outputs = packed_program(latent.tape, inputs, outputs.astype(np.intp))
        slots = np.concatenate([every_slot[:0], *(block.slots for block in self.blocks)], axis=None)
        self.n_loadings = len(slots)
        self.loadings = packed_program(latent.tape, inputs[: self.n_scales], slots)

    @cached_property
    def rows(self) -> Vector:
        """For `row_pass`."""
        predictor, lookups = self.latent.predictor, []
        columns = [predictor.fixed]
        places = [self.first_output + 1 + np.arange(columns[0].shape[1])]
        for block in self.blocks:
            term, start = block.term, block.effects.start
            if isinstance(term, SmoothTerm):
                columns.append(term.basis)
                places.append(start + np.arange(term.n_levels))
                continue
            for at, covariate in enumerate(term.covariates.T):
                lookups.append((start + at * term.n_levels + term.levels, covariate))
        dense, likelihood = np.hstack(columns), self.latent.likelihood
        return packed_rows(likelihood, predictor.offset, dense, np.concatenate(places), lookups)

    def loadings_at(self, parameters: Matrix) -> list[Array]:
        """Each block's, shaped (points, r, q), at values of φ in this order."""
        scales = np.ascontiguousarray(parameters[:, : self.n_scales])
        flat = outputs_and_gradients(self.loadings, scales, np.zeros(self.n_loadings))[0]
        parts = np.split(flat, np.cumsum([block.slots.size for block in self.blocks]), axis=1)
        return [x.reshape(-1, *b.slots.shape) for x, b in zip(parts, self.blocks, strict=False)]

    def effects_at(self, points: Matrix) -> list[Matrix]:
        """Each block's, shaped (points, r·J), at points that are in this order of φ."""
        return [
            (loading @ points[:, b.normals].reshape(len(points), b.slots.shape[1], -1)).reshape(
                len(points), -1
            )
            for loading, b in zip(self.loadings_at(points), self.blocks, strict=True)
        ]

    def predictors_at(self, points: Matrix) -> tuple[Matrix, Matrix]:
        """η and the shapes."""
        parameters = np.ascontiguousarray(points[:, : len(self.parameters)])
        outputs = outputs_and_gradients(self.outputs, parameters, np.zeros(self.n_outputs))[0]
        predictor = self.latent.predictor
        coefficients, shapes = np.split(outputs[:, 1:], [predictor.fixed.shape[1]], axis=1)
        eta = predictor.offset + coefficients @ predictor.fixed.T
        for block, effects in zip(self.blocks, self.effects_at(points), strict=True):
            eta += (block.design @ effects.T).T
        return eta, shapes


def _is_few(term: EffectTerm) -> bool:
    return isinstance(term, SmoothTerm) or term.width * term.n_levels <= MAX_FEW_EFFECTS
