"""The calibration's file format: versioned JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from contirt.arrays import diagonal
from contirt.data.coding import Coding, read_codes
from contirt.data.predictors import Covariates, Moderators
from contirt.data.roles import Roles
from contirt.errors import DataError
from contirt.families import family_of
from contirt.files import write_atomically
from contirt.model.blocks import block_names
from contirt.model.links import moderated
from contirt.model.parameters import Layout
from contirt.scoring.migrations import MIGRATIONS
from contirt.scoring.model import ScoringModel
from contirt.scoring.names import decode_name, encode_name
from contirt.scoring.stored_units import with_units, write_units
from contirt.scoring.stored_values import (
    LARGEST,
    read_array,
    read_cells,
    read_labels,
    read_names,
    read_numbers,
    read_optional,
    read_positions,
    require,
    with_gaps,
)

FORMAT = "contirt calibration"
VERSION = 3
_ITEM_FIELDS = {
    "low": float,
    "high": float,
    "step": float,
    "margin": float,
    "reverse": bool,
    "binary": bool,
    "unbounded": bool,
}
_FLAGS = ("direct", "one_scale", "rounding", "by_quadrature", "style")
_MOST_STYLE = 10
_OVER_TIME = ("lags", "repeats")
_BLOCK_FIELDS = ("proportions", "available", "covariate_mean", "covariate_cov")


def save_model(model: ScoringModel, path: str | os.PathLike[str]) -> None:
    """Write `model`, replacing any file at `path` in one step."""
    coding, roles, layout = model.coding, model.roles, model.parameters.layout
    document = {
        "format": FORMAT,
        "version": VERSION,
        "boundary": coding.boundary,
        "rounding": coding.rounding,
        "coarser_steps": coding.coarser_steps,
        "heaps": coding.heaps,
        "style": bool(layout.styled),
        "by_quadrature": model.by_quadrature,
        "least_psi": with_gaps(model.least_psi),
        "factors": list(model.factors),
        "one_scale": model.one_scale,
        "group": encode_name(roles.group),
        "covariates": _write_covariates(roles.covariates),
        "class_covariates": _write_covariates(roles.class_covariates),
        "moderators": _write_covariates(roles.moderators),
        "moderator_origins": roles.moderators.origins,
        "moderator_units": roles.moderators.units,
        "covariate_trends": with_gaps(model.covariate_trends),
        "classes": layout.classes if model.blocks != roles.groups else None,
        "units": None if model.whole is None else write_units(model, model.whole),
        "direct": layout.direct,
        "correlated": layout.correlated,
        "items": [
            {
                "name": encode_name(item),
                **{field: getattr(coding, field)[place].item() for field in _ITEM_FIELDS},
                "indicator": bool(model.indicators[place]),
                "origin": with_gaps(coding.origin[place]),
                "heaped": coding.heaped[:, place].tolist(),
                "missing_codes": [encode_name(code) for code in coding.missing_codes[place]],
            }
            for place, item in enumerate(coding.items)
        ],
        "blocks": [
            {
                "name": encode_name(block),
                **{field: getattr(model, field)[place].tolist() for field in _BLOCK_FIELDS},
                **{
                    matrix: with_gaps(model.parameters.view(matrix)[place])
                    for matrix in layout.shapes
                    if matrix not in _OVER_TIME
                },
                "steps": with_gaps(coding.group_steps.get(block)),
            }
            for place, block in enumerate(_stored_names(model))
        ],
    }
    write_atomically(_as_path(path), json.dumps(document, indent=1, allow_nan=False) + "\n")


def _stored_names(model: ScoringModel) -> list[Hashable]:
    """In the file a block goes by its group, if there are groups."""
    return [group for group in model.roles.groups for _ in range(model.classes)] or list(model.blocks)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"A calibration is kept in a file, and this is a {type(path).__name__}. Give the file's path.")
    return Path(path).expanduser()


def _write_covariates(covariates: Covariates) -> list[dict[str, Any]]:
    return [
        {"name": encode_name(name), "levels": None if levels is None else [encode_name(level) for level in levels]}
        for name, levels in zip(covariates.columns, covariates.levels, strict=True)
    ]


def load_model(path: str | os.PathLike[str]) -> ScoringModel:
    """Read what `save_model` wrote. A file that is anything else is refused."""
    content, name = _as_path(path).read_bytes(), repr(os.fspath(path))
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{name} is not a whole contirt calibration. Give a file that calibration.save() wrote.")
    if type(version := document.get("version")) is not int or not 1 <= version <= VERSION:
        raise DataError(
            f"{name} has format version {version!r}, and this contirt reads versions 1 to {VERSION}. Upgrade contirt."
        )
    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            for migrate in MIGRATIONS[version - 1 :]:
                document = migrate(document)
            return _read(document)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise DataError(
            f"The calibration {name} is damaged: {cause}. Restore it, or save it again from the fit."
        ) from None


def _read_covariates(stored: list[dict[str, Any]]) -> Covariates:
    levels = tuple(None if each["levels"] is None else read_labels(each["levels"], "levels") for each in stored)
    return Covariates(tuple(decode_name(each["name"]) for each in stored), levels)


def _read_moderators(document: dict[str, Any]) -> Moderators:
    named = _read_covariates(document["moderators"])
    origins, units = (read_array(document, f"moderator_{name}", len(named.terms)) for name in ("origins", "units"))
    require((units > 0).all(), "a moderator's unit is not positive")
    require(len(set(named.columns)) == len(named.columns), "a moderator is repeated")
    return Moderators(named.columns, named.levels, tuple(origins.tolist()), tuple(units.tolist()))


def _read_values(document: dict[str, Any], field: str) -> tuple[float, ...]:
    values = read_array(document, field, len(document[field]))
    require(isinstance(document[field], list) and (np.diff(values) > 0).all(), f"{field} is not a rising list")
    return tuple(values.tolist())


def _read_coding(document: dict[str, Any]) -> Coding:
    items, blocks = document["items"], [block for block in document["blocks"] if block["steps"] is not None]
    steps = read_numbers(blocks, "steps", (len(items),)) if blocks else np.empty((0, len(items)))
    coding = Coding(
        items=read_names([item["name"] for item in items], "items"),
        missing_codes=tuple(read_codes(map(decode_name, item["missing_codes"])) for item in items),
        boundary=document["boundary"],
        rounding=document["rounding"],
        coarser_steps=_read_values(document, "coarser_steps"),
        heaps=_read_values(document, "heaps"),
        stated=np.full(len(items), True),
        origin=read_optional(items, "origin", np.array(np.nan)),
        heaped=read_numbers(items, "heaped", (2,), bool).T,
        group_steps={decode_name(block["name"]): row for block, row in zip(blocks, steps, strict=True)},
        **{field: read_numbers(items, field, kind=kind) for field, kind in _ITEM_FIELDS.items()},
    )
    require(not steps.size or document["group"] is not None, "a class has steps of its own")
    if fault := coding.fault():
        raise ValueError(fault)
    return coding


def _read_roles(document: dict[str, Any], coding: Coding, classes: int) -> Roles:
    group, groups = None, tuple[Hashable, ...]()
    if document["group"] is not None:
        (group,) = read_labels([document["group"]], "columns")
        groups = read_labels([block["name"] for block in document["blocks"][::classes]], "blocks")
    covariates, class_covariates = (_read_covariates(document[name]) for name in ("covariates", "class_covariates"))
    moderators = _read_moderators(document)
    predictors = {*covariates.columns, *class_covariates.columns, *moderators.columns}
    require(predictors.isdisjoint(coding.items), "an item is also a predictor")
    require(group is None or group not in {*coding.items, *predictors}, "the group's column has another role")
    return Roles(group, groups, covariates=covariates, class_covariates=class_covariates, moderators=moderators)


def _read_layout(document: dict[str, Any], coding: Coding, roles: Roles, classes: int) -> Layout:
    styled = tuple(np.flatnonzero(coding.bounded & document["style"]).tolist())
    require(not document["style"] or (styled and document["units"] is None), "the style has no items to act on")
    return Layout(
        items=len(coding.items),
        factors=len(document["factors"]),
        covariates=len(roles.covariates.terms),
        direct=document["direct"],
        extras=family_of(coding).extras,
        correlated=read_positions(document["correlated"], len(coding.items), "correlated"),
        class_terms=1 + len(roles.class_covariates.terms) if classes > 1 else 0,
        moderators=len(roles.moderators.terms),
        classes=classes,
        styled=styled,
    )


def _read(document: dict[str, Any]) -> ScoringModel:
    blocks, factors, classes = document["blocks"], read_names(document["factors"], "factors"), document["classes"]
    require(all(isinstance(name, str) for name in factors), "a factor's name is not text")
    require(all(isinstance(document[flag], bool) for flag in _FLAGS), "a flag is not true or false")
    require(
        classes is None or (type(classes) is int and 0 < classes <= len(blocks)), "the number of classes is malformed"
    )
    coding = _read_coding(document)
    roles = _read_roles(document, coding, classes or 1)
    layout = _read_layout(document, coding, roles, classes or 1)
    count, size, terms = layout.items, layout.covariates, layout.moderators
    model = ScoringModel(
        coding,
        roles,
        block_names(roles.groups, classes),
        factors,
        read_cells([block | dict.fromkeys(_OVER_TIME, ()) for block in blocks], layout),
        read_numbers(blocks, "covariate_mean", (size,)),
        read_numbers(blocks, "covariate_cov", (size, size)),
        read_numbers(blocks, "proportions"),
        read_numbers(blocks, "available", (count,), bool),
        document["one_scale"],
        read_numbers(document["items"], "indicator", kind=bool),
        document["by_quadrature"],
        None if document["least_psi"] is None else read_array(document, "least_psi", len(blocks), count),
        read_array(document, "covariate_trends", len(blocks), terms, size) if terms else None,
    )
    require(
        [decode_name(block["name"]) for block in blocks] == _stored_names(model),
        "the blocks do not agree with their groups and classes",
    )
    if document["units"] is not None:
        model = with_units(model, document["units"])
    _check_parameters(model)
    _check_parameters(model.for_scores)
    return model


def _check_parameters(model: ScoringModel) -> None:
    """Refuse numbers that no fit gives, and that would spoil scores in silence."""
    parameters, marginal = model.parameters, model.marginal
    layout = parameters.layout
    require((parameters.psi > 0).all(), "a residual variance is not positive")
    spreads = np.hstack([parameters.psi, diagonal(parameters.disturbance), diagonal(marginal.disturbance)])
    require(
        ((abs(marginal.cells) < LARGEST) | np.isinf(marginal.layout.defaults().cells)).all()
        and (abs(spreads) > 1 / LARGEST).all(),
        "a parameter is out of range",
    )
    for each in filter(None, (parameters, model.whole)):
        for sign in (1, -1):  # an overflow raises
            moderated(each, sign * np.eye(layout.moderators))
    require((abs(parameters.style) < _MOST_STYLE).all(), "the style is out of range")
    require(not model.too_steep[model.available].any(), "an item is too steep to score")
    require(model.roles.group is not None or model.available.all(), "an item has no parameters")
    require(not diagonal(parameters.residual).any(), "a residual covariance stands on the diagonal")
    require(
        (model.proportions > 0).all() and abs(model.proportions.sum() - 1) < 1e-6, "the proportions do not sum to one"
    )
    require(
        model.families[0].allows(parameters.extras),
        "the gammas are out of order or do not agree with their items, or odds are negative",
    )
    require(np.allclose(model.covariate_cov, model.covariate_cov.mT), "covariate_cov is not symmetric")
    residuals = parameters.residual.copy()
    diagonal(residuals)[:] += parameters.psi[:, list(layout.correlated)]
    for cov in (parameters.disturbance, marginal.disturbance, residuals):
        require(
            np.allclose(cov, cov.mT) and (np.linalg.eigvalsh(cov) > 0).all(),
            "a covariance matrix is not positive definite",
        )
