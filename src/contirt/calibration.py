"""The model without its data."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, Seed
from contirt.data.columns import as_numbers, locate
from contirt.data.frames import as_pandas
from contirt.data.grid import DenseGrid
from contirt.errors import DataError, listed, require_count, require_level, seeded
from contirt.model.blocks import block_index
from contirt.scoring import equating, scores, simulation, storage, unit_tables
from contirt.scoring.curves import Curves
from contirt.scoring.model import ScoringModel
from contirt.scoring.new_data import by_person, read_moderators
from contirt.scoring.published import published_model
from contirt.scoring.scale_scores import scale_table

if TYPE_CHECKING:
    from contirt.output.plots import CalibrationPlots


class Calibration:
    """Item parameters and all else that is needed to score people, draw curves and equate forms.

    Get one from `fit.calibration`, from `ct.load`, or from published parameters.

    Parameters
    ----------
    table
        A row per item with the columns `a`, `b` and `alpha`, and `gamma0` and `gamma1` for inflated bounds.
        With `b` alone and no bounds it is a Rasch model.
    bounds, reverse, binary, missing_codes
        As in `ct.crm`.
    step
        The resolution of the scale; by default 1/1000 of its range.
    boundary
        `"half_step"` or `"censored"`. By default the first, `"censored"` with `rounding`, or `"inflated"` if the
        table has γ.
    rounding
        Whether each response stands for half a `step` to either side.
    mean, var
        The distribution of θ, which is the prior of EAP scores.
    """

    def __init__(
        self,
        table: Any,
        *,
        bounds: Any = None,
        reverse: Any = None,
        binary: Any = None,
        missing_codes: Any = None,
        step: Any = None,
        boundary: str | None = None,
        rounding: bool = False,
        mean: float = 0.0,
        var: float = 1.0,
    ) -> None:
        options = {"bounds": bounds, "reverse": reverse, "binary": binary, "missing_codes": missing_codes, "step": step}
        is_model = isinstance(table, ScoringModel)
        self.model = table if is_model else published_model(as_pandas(table), boundary, rounding, mean, var, **options)

    def __repr__(self) -> str:
        model = self.model
        blocks = f", blocks {listed(model.blocks)}" if len(model.blocks) > 1 else ""
        size = f"{len(model.coding.items)} items, {listed(model.factors)}"
        return f"<Calibration: {size}{blocks}, boundary {self.boundary!r}>"

    @property
    def boundary(self) -> str:
        """How responses on a bound are treated."""
        return self.model.coding.boundary

    @property
    def rounding(self) -> bool:
        """Whether each response stands for half a step to either side."""
        return self.model.coding.rounding

    @property
    def steps(self) -> pd.Series | pd.DataFrame:
        """The resolution of each item's scale, with a column for each group if there are groups."""
        model = self.model
        steps = np.array(
            [np.where(each.has_variance, each.coding.step, 1.0) for each in model.families[:: model.classes]]
        )
        steps[:, model.coding.unbounded] = np.nan
        if model.roles.group is None:
            return pd.Series(steps[0], model.coding.index, name="step")
        return pd.DataFrame(steps.T, model.coding.index, block_index(model.roles.groups))

    @property
    def bounds(self) -> dict[Hashable, tuple[float, float]]:
        """Each item's lowest and highest possible response."""
        coding = self.model.coding
        return dict(zip(coding.items, zip(*(end.tolist() for end in coding.ends), strict=True), strict=True))

    @property
    def plot(self) -> CalibrationPlots:
        """Plots from the parameters alone, as `calibration.plot.<name>(ax=None)`."""
        from contirt.output.plots import CalibrationPlots  # Matplotlib loads only when a plot is drawn

        return CalibrationPlots(self.model)

    def item_params(self) -> pd.DataFrame:
        """The item parameters, laid out as in `fit.item_params()` but without standard errors."""
        return self.model.item_table()

    def at(self, moderators: Mapping[Any, Any]) -> Calibration:
        """The calibration that holds at these values of the moderators, such as `{"age": 40}`. It has none itself.

        One that is not named stays at its mean or first level. That is also where the tables, curves and links of a
        moderated calibration are.
        """
        return Calibration(self.model.at(read_moderators(self.model, moderators)))

    def theta(
        self,
        data: Any,
        *,
        method: str = "eap",
        covariates: bool = False,
        block: Hashable | None = None,
        level: str | None = None,
    ) -> pd.DataFrame:
        """Score people. A score never depends on who else is scored, beyond the rows of its own person or cluster.

        Parameters
        ----------
        data
            A DataFrame matched by column name, a Series or dict for one person, an array with every item in order,
            or a `Responses`. An item without a column counts as not given. A Dask frame gives a lazy one.
        method
            `"eap"`, the posterior mean, or `"ml"`, which is NaN where it would be infinite.
        covariates
            Whether the person's covariates enter their score.
        block
            The group of everyone in `data`, in place of its group column.
        level
            With two levels, `"cluster"` scores each cluster, and `"within"` each row's own part.

        Returns
        -------
        DataFrame
            On the input's index: `theta`, `theta_se` and `n_items`, or a pair of columns for each named factor.
            Where blocks are not on one scale: `theta_within`, `theta_within_se` and `block`.
        """
        table = partial(scores.theta_table, self.model, method=method, covariates=covariates, level=level)
        return by_person(table, self.model, data, covariates=covariates, block=block)

    def scale_scores(
        self,
        data: Any,
        *,
        items: Any = None,
        level: float = 0.95,
        covariates: bool = False,
        block: Hashable | None = None,
    ) -> pd.DataFrame:
        """Each person's expected raw score, averaged over reference items: `score score_se lower upper`.

        Parameters
        ----------
        data, covariates, block
            As in `theta`. A person need not have answered the reference items.
        items
            The reference items, all of one factor; by default every item.
        level
            That of the interval.
        """
        require_level(level)
        table = partial(scale_table, self.model, items=items, level=level, covariates=covariates)
        return by_person(table, self.model, data, covariates=covariates, block=block)

    def change(
        self,
        data: Any,
        *,
        source: Hashable,
        target: Hashable,
        factor: str | None = None,
        covariates: bool = False,
    ) -> pd.DataFrame:
        """Each person's change in θ from one occasion to another, given all their rows: `change change_se pvalue`.

        The p-value is twice the chance that the true change has the other sign. A person who lacks either occasion has
        NaN.
        """
        table = partial(
            unit_tables.change_table, self.model, source=source, target=target, factor=factor, covariates=covariates
        )
        return by_person(table, self.model, data, covariates=covariates)

    def trajectories(self, data: Any, *, covariates: bool = False) -> pd.DataFrame:
        """Each person's `level`, `slope` and any `curve` in a growth model, each with its `_se`."""
        table = partial(unit_tables.trajectory_table, self.model, covariates=covariates)
        return by_person(table, self.model, data, covariates=covariates)

    def class_probabilities(self, data: Any, *, covariates: bool = True) -> pd.DataFrame:
        """The probability of each class for each row of `data`, given its responses and any covariates."""
        table = partial(scores.class_table, self.model, covariates=covariates)
        return by_person(table, self.model, data, covariates=covariates)

    def prob_at_least(self, score: Any, theta: Any, *, block: Hashable | None = None) -> pd.Series | pd.DataFrame:
        """P(X ≥ score | θ) for each item: a Series for one θ and score, else a DataFrame with a row for each.

        `score` is a number, a dict with one per item, or several numbers to go with one θ or with as many.
        `block` is a group or class, by default the reference.
        """
        if isinstance(score, Mapping | pd.Series):
            positions = self.model.item_positions(list(score.keys()), "score")
            values = np.full(len(self.model.coding.items), np.nan)
            values[positions] = as_numbers([value for _, value in score.items()], "score")
            table = self._tabulate(theta, block, lambda curves: curves.at_least(values))
            return table.iloc[positions] if table.ndim == 1 else table.iloc[:, positions]
        values = as_numbers(score, "score")
        points, index = self._points(theta)
        if values.ndim and index is None:
            points = np.repeat(points, len(values), 0)
            table = self._tabulate(points, block, lambda curves: curves.at_least(values[:, None]))
            return table.set_axis(pd.Index(values, name="score"))
        if values.ndim and len(points) != len(values):
            raise DataError("score and theta differ in length. Give one score, one theta, or as many of each.")
        return self._tabulate(theta, block, lambda curves: curves.at_least(values[..., None]))

    def expected_score(self, theta: Any, *, block: Hashable | None = None) -> pd.Series | pd.DataFrame:
        """Each item's mean raw score: a Series for one θ, or a DataFrame with a row per θ.

        With several factors, `theta` is a dict or DataFrame by factor; a plain number sets them all.
        """
        return self._tabulate(theta, block, Curves.expected)

    def information(self, theta: Any, *, block: Hashable | None = None) -> pd.Series | pd.DataFrame:
        """Each item's Fisher information, shaped as in `expected_score`.

        With one factor and independent residuals, the sum over items is that of the test.
        """
        return self._tabulate(theta, block, Curves.information)

    def _tabulate(self, theta: Any, block: Hashable | None, curve: Any) -> pd.Series | pd.DataFrame:
        model, position = self.model, self.model.block_position(block)
        points, index = self._points(theta)
        values = np.where(model.available[position], curve(model.curves(position, points)), np.nan)
        return (
            pd.Series(values[0], model.coding.index)
            if index is None
            else pd.DataFrame(values, index, model.coding.index)
        )

    def _points(self, theta: Any) -> tuple[Array, pd.Index | None]:
        """`theta` as (points, factors), and the index of the points, or None for a single one."""
        factors, theta = self.model.factors, as_pandas(theta)
        if isinstance(theta, pd.Series) and set(factors) <= set(theta.index):  # one person's row of scores
            theta = theta.to_dict()
        if isinstance(theta, Mapping | pd.DataFrame):
            locate(factors, list(theta), "The model", "key of theta")
            given = [as_numbers(theta[factor], "theta") for factor in factors]
            if len({len(values) for values in given if values.ndim}) > 1:
                raise DataError("The factors in theta differ in length. Give one value, or as many for each.")
            columns = np.broadcast_arrays(*given)
            points, index = np.column_stack(columns), pd.RangeIndex(columns[0].size) if columns[0].ndim else None
        else:
            values = as_numbers(theta, "theta", 2)
            if values.shape[1:] not in ((), (len(factors),)):
                raise DataError(
                    f"theta has shape {values.shape}. Give numbers, or a column for each of {listed(factors)}."
                )
            points = np.broadcast_to(
                values if values.ndim == 2 else values.reshape(-1, 1), (len(np.atleast_1d(values)), len(factors))
            )
            index = [None, pd.Index(points[:, 0], name="theta"), pd.RangeIndex(len(points))][values.ndim]
        return points, theta.index if isinstance(theta, pd.Series | pd.DataFrame) else index

    def equate(
        self, score: Any = None, *, source: Any, target: Any, block: Hashable | None = None
    ) -> float | pd.Series:
        """The score on `target` that has the same ML θ as `score` on `source`.

        One score gives a number, and several a Series. Without `score`, the Series is the whole conversion table,
        with a row for each step of `source`. A score on a bound is first moved inside, to the fit's margin.
        Either side may be a list of items, whose mean score is equated.
        """
        values = None if score is None else as_numbers(score, "score")
        conversion = equating.Conversion.of(self.model, source, target, block)
        table = conversion.table(None if values is None else np.atleast_1d(values))
        if values is not None and not values.ndim:
            return float(table.iloc[0])
        return table.set_axis(score.index) if isinstance(score, pd.Series) else table

    def simulate(
        self, n: int, *, random_state: Seed = None, theta: Any = None, block: Hashable | None = None
    ) -> pd.DataFrame:
        """Draw the raw responses of `n` persons.

        Responses are rounded to their step if the model has `rounding`.
        Persons fall in groups or classes by their proportions, unless `block` names one; groups get their column.
        `theta` gives the persons' θ in place of drawing it. Any moderators are at their origin: see `at`.
        Over time or with two levels, each row is a person or cluster of its own.
        """
        require_count("n", n)
        model, rng = self.model, seeded(random_state)
        coding = model.coding
        positions = simulation.draw_blocks(np.log(model.proportions)[:, None], n, rng)
        if block is not None:
            positions[:] = model.block_position(block)
        given = None if theta is None else self._points(theta)[0]
        if given is not None and len(given) not in (1, n):
            raise DataError(f"theta has {len(given)} values and n is {n}. Give one theta, or one for each person.")
        if given is not None and np.isnan(given).any():
            raise DataError("theta has NaN, from which no response can be drawn. Leave those persons out.")
        raw = np.empty((len(coding.items), n))
        for position in np.unique(positions):
            parameters, members = model.marginal[position], positions == position
            nothing = np.empty((0, members.sum()))
            latent = simulation.draw_latent(parameters, nothing, rng)
            if given is not None:
                latent = np.broadcast_to(given, (n, len(latent)))[members].T
            pattern = DenseGrid(np.where(model.available[position, :, None], np.zeros(members.sum()), np.nan))
            raw[:, members] = coding.decode(
                DenseGrid(
                    simulation.draw_responses(model.families[position], parameters, pattern, latent, nothing, rng)
                )
            )
        table = pd.DataFrame(
            (coding.tidy(raw) if coding.rounding or coding.heaps else raw).T,
            columns=coding.index.rename(None),
            copy=False,
        )
        for name, labels in model.roles.group_table(positions // model.classes).items():
            table[name] = labels
        for name, column in model.roles.moderators.table(np.zeros((len(model.roles.moderators.terms), n))).items():
            table[name] = column
        for name in model.roles.unit:
            table[name] = np.arange(n)
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration as JSON, for `ct.load`. It holds no person's data."""
        storage.save_model(self.model, path)


def load(path: str | os.PathLike[str]) -> Calibration:
    """Read a calibration that `Calibration.save` wrote."""
    return Calibration(storage.load_model(path))
