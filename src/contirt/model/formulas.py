"""Labels, defined parameters and constraints, as functions of a model's cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Protocol

import numpy as np

from contirt.arrays import Array
from contirt.errors import listed, shown
from contirt.model.expressions import Expression
from contirt.model.parameters import Parameters
from contirt.model.parser import Constraint
from contirt.model.tokens import refusal


class Constraints(Protocol):
    """Functions of the cells that must be zero, or at least zero. They take complex numbers."""

    @property
    def is_equality(self) -> Array: ...

    @property
    def lines(self) -> list[str]: ...

    def values(self, parameters: Parameters) -> Array: ...

    def nearest(self, parameters: Parameters) -> Parameters:
        """Parameters with the same likelihood that meet the constraints, if there are any; else these."""


@dataclass(frozen=True, eq=False)
class Formulas:
    """`places` has the block and the cell of each name that is not defined by `:=`."""

    places: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    labels: tuple[str, ...] = ()  # the names that the user gave
    definitions: Mapping[str, Expression] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    order: tuple[str, ...] = ()  # in which the definitions can be evaluated

    @classmethod
    def checked(
        cls,
        places: Mapping[str, tuple[int, int]],
        labels: tuple[str, ...],
        definitions: Mapping[str, Expression],
        constraints: tuple[Constraint, ...],
    ) -> Formulas:
        """Refuses a name that is unknown, has two meanings, or is defined by itself."""
        for name, expression in definitions.items():
            if name in places:
                raise refusal(expression.line, f"{shown(name)} is a label already. Use another name, or '=='.")
        for expression in (*definitions.values(), *(each.expression for each in constraints)):
            for name in expression.names:
                if name not in places and name not in definitions:
                    known = f"The labels are {listed((*labels, *definitions))}." if labels else "The model has none."
                    raise refusal(expression.line, f"{shown(name)} is no label. Give one as in 'y ~ a*x'. {known}")
        try:
            order = TopologicalSorter({name: each.names for name, each in definitions.items()}).static_order()
            return cls(places, labels, definitions, constraints, tuple(n for n in order if n in definitions))
        except CycleError as error:
            name = error.args[1][0]
            raise refusal(definitions[name].line, f"{shown(name)} is defined by itself. Define it by labels.") from None

    def _named(self, parameters: Parameters) -> dict[str, Array]:
        found = {name: parameters.cells[..., block, cell] for name, (block, cell) in self.places.items()}
        for name in self.order:
            found[name] = self.definitions[name].value(found)
        return found

    def named(self, parameters: Parameters) -> Array:
        """(..., labels and then definitions)."""
        found = self._named(parameters)
        return _stacked([found[name] for name in (*self.labels, *self.definitions)], parameters)

    @property
    def is_equality(self) -> Array:
        """Of each constraint."""
        return np.array([each.is_equality for each in self.constraints], dtype=bool)

    @property
    def lines(self) -> list[str]:
        """Of each constraint."""
        return [each.expression.line for each in self.constraints]

    def values(self, parameters: Parameters) -> Array:
        """(..., constraints)."""
        found = self._named(parameters)
        return _stacked([each.expression.value(found) for each in self.constraints], parameters)

    def nearest(self, parameters: Parameters) -> Parameters:
        """These, since a user's constraints cost likelihood."""
        return parameters


def _stacked(values: list[Array], like: Parameters) -> Array:
    result = np.empty((*like.cells.shape[:-2], len(values)), complex)
    for place, value in enumerate(values):
        result[..., place] = value
    return result if np.iscomplexobj(like.cells) else result.real
