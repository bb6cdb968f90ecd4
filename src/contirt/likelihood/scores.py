"""Each person's score: the derivatives of their log-likelihood by the cells of a block (Fisher's identity)."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from contirt.arrays import Array, Matrix, apply
from contirt.data.grid import DenseGrid, SparseGrid
from contirt.families.chances import MEAN, VAR
from contirt.likelihood.batch import Batch
from contirt.likelihood.component import Component, working_form
from contirt.likelihood.gaussian import Local, Move, ThetaPosterior, predictor_cov
from contirt.likelihood.gradient import ExpectedSums
from contirt.model.parameters import Layout


class Selection:
    """The cells of a block to differentiate by, in the order of the results. Class logits are not among them."""

    def __init__(self, layout: Layout, chosen: Array) -> None:
        template, places = working_form(layout)
        cells = np.flatnonzero(chosen[: layout.slices["logits"].start])
        self.cells = cells[np.argsort(places[cells])]
        self.count = len(cells)
        # The position of each cell of the working form among the results, or -1.
        position = template.layout.filled(-1)
        position.cells[places[self.cells]] = np.arange(self.count)
        self.by_item = position.by_item
        self.item_count = int((self.by_item >= 0).sum())
        self.items = [slice(None) if row.all() else np.flatnonzero(row) for row in self.by_item >= 0]
        self.ends = np.cumsum([0, *(self.by_item >= 0).sum(1)])
        self.kinds = np.flatnonzero(np.diff(self.ends)).tolist()
        self.paths, self.disturbances = np.nonzero(position.paths >= 0), np.nonzero(position.disturbance >= 0)

    def chained(self, scores: Array, component: Component, batch: Batch) -> Array:
        """Scores by the component's cells as scores by the block's."""
        return scores

    def add_known(self, result: Array, of_items: Array, of_latent: Array, sums: ExpectedSums) -> None:
        """Add the information that there would be if θ were known, from its parts."""
        first, second = np.broadcast_arrays(self.by_item[:, None], self.by_item[None, :])
        both = (first >= 0) & (second >= 0)
        result[first[both], second[both]] += of_items[both]
        result[self.item_count :, self.item_count :] += of_latent


class _Moment(NamedTuple):
    """A part of a score: derivatives of the responses' factors, and the moments of t = (θ, design) that they meet."""

    local: Local
    t: Array | None
    cov: Array | None
    with_shape: bool = True


def person_scores(posterior: ThetaPosterior, selection: Selection) -> Matrix:
    """(cells, persons): the derivatives of each person's marginal log-likelihood."""
    return scores_at(posterior.component, posterior.batch, posterior.locals(), posterior.mean, posterior.cov, selection)


def scores_at(
    component: Component, batch: Batch, found: Sequence[Local], mean: Array, cov: Array | None, selection: Selection
) -> Matrix:
    """The same for any posterior with these moments and `Local`s, or for a known θ if there is no `cov`."""
    t = np.vstack([mean, batch.design])
    latent = _latent_scores(component, batch, selection, [(t, t)], cov)
    latent[len(selection.paths[0]) :] -= 0.5 * component.per_person(component.precision, batch)[selection.disturbances]
    return _assemble(component, batch, [_Moment(local, t, cov) for local in found], latent, selection)


def score_changes(posterior: ThetaPosterior, selection: Selection) -> Iterator[Matrix]:
    """(cells, persons): how the scores change along each of the posterior's moves."""
    component, batch, found = posterior.component, posterior.batch, posterior.locals(second=True)
    t = np.vstack([posterior.mean, batch.design])
    for shift, stretch in posterior.moves():
        step = None
        if shift is not None:
            step = np.zeros(t.shape)
            step[: len(shift)] = shift
        parts = [_Moment(_changed(local, batch, (shift, stretch)), t, posterior.cov) for local in found]
        parts += [_Moment(local, step, stretch, with_shape=False) for local in found]
        latent = _latent_scores(component, batch, selection, [] if step is None else [(step, t), (t, step)], stretch)
        yield _assemble(component, batch, parts, latent, selection)


def _changed(local: Local, batch: Batch, move: Move) -> Local:
    """The change in the first derivatives."""
    (shift, stretch), loadings = move, local.loadings
    steps: dict[Hashable, Array] = {}
    if shift is not None:
        steps[MEAN] = (
            batch.grid.per_item(shift[:, 0] @ loadings) if shift.shape[1] == 1 else batch.grid.product(loadings, shift)
        )
    if stretch is not None:
        steps[VAR] = predictor_cov(batch, loadings, stretch, loadings)
    changes: dict[Hashable, Array] = {}
    for (name, by), values in local.second.items():
        if by in steps:
            changes[name] = changes[name] + values * steps[by] if name in changes else values * steps[by]
    return Local(loadings, changes)


def _latent_scores(
    component: Component, batch: Batch, selection: Selection, products: list[tuple[Array, Array]], cov: Array | None
) -> Array:
    """(paths and disturbances, persons): the part that is linear in E[tt'], given as outer `products` plus `cov`."""
    (factor, predictor), (first, second) = selection.paths, selection.disturbances
    weighted, k = component.per_person(component.weighted, batch), component.factors
    scores = np.zeros((len(factor) + len(first), batch.count))
    if len(scores):
        paths, disturbances = scores[: len(factor)], scores[len(factor) :]
        for one, other in products:
            pull = apply(weighted, one)
            paths += pull[factor] * other[predictor]
            disturbances += 0.5 * pull[first] * apply(weighted, other)[second]
        if cov is not None:
            pulls = np.einsum("akn,kln->aln", weighted[:, :k], cov)
            paths[predictor < k] += pulls[factor[predictor < k], predictor[predictor < k]]
            disturbances += 0.5 * np.einsum("dln,dln->dn", pulls[first], weighted[second, :k])
    return scores


def _item_scores(
    component: Component, batch: Batch, parts: list[_Moment], kind: int, items: Array | slice
) -> Iterator[Array]:
    """What each part adds to the scores of one kind of cell."""
    grid, shape_row = batch.grid, kind - len(component.coefs)
    for local, t, cov, with_shape in parts:
        if shape_row >= 0:
            if with_shape and shape_row in local.first:
                yield grid.of_items(local.first[shape_row], items)
            continue
        if t is not None and MEAN in local.first:
            yield grid.of_items(local.first[MEAN], items) * grid.per_person(t[kind])
        if with_shape and ("coefs", kind) in local.first:
            yield grid.of_items(local.first["coefs", kind], items)
        if kind < component.factors and cov is not None and VAR in local.first:
            is_cut = type(grid) is DenseGrid  # no other grid can take only some items' loadings
            loadings = 2 * (local.loadings[:, items] if is_cut else local.loadings)
            with_theta = (
                grid.per_item(cov[kind, :, 0] @ loadings) if cov.shape[-1] == 1 else grid.product(loadings, cov[kind])
            )
            yield grid.of_items(local.first[VAR], items) * (with_theta if is_cut else grid.of_items(with_theta, items))


def _assemble(component: Component, batch: Batch, parts: list[_Moment], latent: Array, selection: Selection) -> Matrix:
    grid, ends = batch.grid, selection.ends
    if isinstance(grid, SparseGrid):
        values = np.empty((len(selection.kinds), len(grid.values)))
        targets = list(values)
    else:
        values = np.empty((selection.item_count + len(latent), batch.count))
        targets = [values[ends[kind] : ends[kind + 1]] for kind in selection.kinds]
    for kind, target in zip(selection.kinds, targets, strict=True):
        found = _item_scores(component, batch, parts, kind, selection.items[kind])
        target[:] = next(found, 0.0)
        for part in found:
            target += part
    if not isinstance(grid, SparseGrid):
        values[selection.item_count :] = latent
        return selection.chained(values, component, batch)
    positions = selection.by_item[selection.kinds].T.astype(np.int32).take(grid.item, 0)
    kept = (positions >= 0) & values.any(1)
    starts = np.append(0, np.cumsum(kept.sum(1)))[grid.starts].astype(np.int32)
    by_item = sparse.csc_array((values.T[kept], positions[kept], starts), (selection.item_count, batch.count))
    return sparse.vstack([by_item.tocsr(), sparse.csr_array(latent)], format="csr") if len(latent) else by_item


def scale_persons(scores: Matrix, factors: Array) -> Matrix:
    """Each person's column of `scores` times their factor."""
    if isinstance(scores, np.ndarray):
        return scores * factors
    if scores.format == "csc":
        return sparse.csc_array(
            (scores.data * factors.repeat(np.diff(scores.indptr)), scores.indices, scores.indptr), scores.shape
        )
    scores = scores.tocsr()
    return sparse.csr_array((scores.data * factors[scores.indices], scores.indices, scores.indptr), scores.shape)
