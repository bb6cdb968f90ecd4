"""The calibration's file format: versioned JSON."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array, diagonal
from contirt.data.coding import Coding, read_codes
from contirt.data.columns import to_labels
from contirt.data.persons import Covariates, Moderators, Roles
from contirt.data.units import Occasion, Timeline
from contirt.errors import DataError
from contirt.families import family_of
from contirt.files import write_atomically
from contirt.likelihood.joint.moments import Implied
from contirt.likelihood.joint.objective import cluster_items
from contirt.model.blocks import block_names
from contirt.model.occasions import Join
from contirt.model.parameters import Layout, Parameters
from contirt.model.reduced import is_valid
from contirt.scoring.migrations import MIGRATIONS
from contirt.scoring.model import ScoringModel
from contirt.scoring.names import decode_name, encode_name

FORMAT = "contirt calibration"
VERSION = 3
_LARGEST = 1e40
_ITEM_FIELDS = {
    "low": float,
    "high": float,
    "step": float,
    "margin": float,
    "reverse": bool,
    "binary": bool,
    "unbounded": bool,
}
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
        "by_quadrature": model.by_quadrature,
        "least_psi": None if model.least_psi is None else model.least_psi.tolist(),
        "factors": list(model.factors),
        "one_scale": model.one_scale,
        "group": encode_name(roles.group),
        "covariates": _write_covariates(roles.covariates),
        "class_covariates": _write_covariates(roles.class_covariates),
        "moderators": _write_covariates(roles.moderators),
        "moderator_origins": roles.moderators.origins,
        "moderator_units": roles.moderators.units,
        "covariate_trends": None if model.covariate_trends is None else model.covariate_trends.tolist(),
        "classes": layout.classes if model.blocks != roles.groups else None,
        "units": None if model.whole is None else _write_units(model, model.whole),
        "direct": layout.direct,
        "correlated": layout.correlated,
        "items": [
            {
                "name": encode_name(item),
                **{field: getattr(coding, field)[place].item() for field in _ITEM_FIELDS},
                "indicator": bool(model.indicators[place]),
                "origin": _with_gaps(coding.origin[place]),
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
                    matrix: _with_gaps(model.parameters.view(matrix)[place])
                    for matrix in layout.shapes
                    if matrix not in _OVER_TIME
                },
                "steps": coding.group_steps[block].tolist() if block in coding.group_steps else None,
            }
            for place, block in enumerate(
                np.repeat(np.fromiter(roles.groups, object), layout.classes) if roles.groups else model.blocks
            )
        ],
    }
    write_atomically(_as_path(path), json.dumps(document, indent=1, allow_nan=False) + "\n")


def _with_gaps(values: Array) -> Any:
    """As lists, with null for a value that an item does not have."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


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


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _numbers(records: list[dict[str, Any]], field: str, shape: tuple[int, ...] = (), kind: type = float) -> Array:
    """One field of every record, stacked."""
    values = np.array([record[field] for record in records])
    if values.size == 0 and 0 in shape:
        return np.zeros((len(records), *shape))
    _require(
        values.shape[1:] == shape and values.dtype.kind in ("b" if kind is bool else "if"), f"{field} is malformed"
    )
    _require((abs(values.astype(float)) < 1e100).all(), f"{field} is not finite")
    return values.astype(kind)


def _optional(records: list[dict[str, Any]], field: str, absent: Array) -> Array:
    """The same for a field in which null stands for the values in `absent`."""
    stored = np.array([record[field] for record in records], dtype=object)
    gaps = np.equal(stored, np.array(None))
    values = _numbers([{field: row} for row in np.where(gaps, 0.0, stored).tolist()], field, absent.shape)
    return np.where(gaps.reshape(values.shape), absent, values)


def _names(stored: Any, what: str) -> tuple[Any, ...]:
    _require(isinstance(stored, list), f"the {what} are malformed")
    names = tuple(map(decode_name, stored))
    _require(len(set(names)) == len(names) > 0, f"the {what} are absent or repeated")
    _require(all(name == name for name in names), f"one of the {what} has no name")  # NaN
    return names


def _labels(stored: Any, what: str) -> tuple[Any, ...]:
    labels = _names(stored, what)
    _require((to_labels(pd.Series(labels, dtype=object, name=what))[0] >= 0).all(), f"one of the {what} has no name")
    return labels


def _read_covariates(stored: list[dict[str, Any]]) -> Covariates:
    levels = tuple(None if each["levels"] is None else _labels(each["levels"], "levels") for each in stored)
    return Covariates(tuple(decode_name(each["name"]) for each in stored), levels)


def _read_moderators(document: dict[str, Any]) -> Moderators:
    named = _read_covariates(document["moderators"])
    origins, units = (
        _numbers([document], f"moderator_{name}", (len(named.terms),))[0] for name in ("origins", "units")
    )
    _require((units > 0).all(), "a moderator's unit is not positive")
    _require(len(set(named.columns)) == len(named.columns), "a moderator is repeated")
    return Moderators(named.columns, named.levels, tuple(origins.tolist()), tuple(units.tolist()))


def _read_coding(document: dict[str, Any]) -> Coding:
    items, blocks = document["items"], [block for block in document["blocks"] if block["steps"] is not None]
    steps = _numbers(blocks, "steps", (len(items),)) if blocks else np.empty((0, len(items)))
    coding = Coding(
        items=_names([item["name"] for item in items], "items"),
        missing_codes=tuple(read_codes(map(decode_name, item["missing_codes"])) for item in items),
        boundary=document["boundary"],
        rounding=document["rounding"],
        stated=np.full(len(items), True),
        origin=_optional(items, "origin", np.array(np.nan)),
        heaped=_numbers(items, "heaped", (2,), bool).T,
        group_steps={decode_name(block["name"]): row for block, row in zip(blocks, steps, strict=True)},
        **{field: _numbers(items, field, kind=kind) for field, kind in _ITEM_FIELDS.items()},
    )
    _require(not steps.size or document["group"] is not None, "a class has steps of its own")
    if fault := coding.fault():
        raise ValueError(fault)
    return coding


def _read(document: dict[str, Any]) -> ScoringModel:
    coding, blocks, factors = _read_coding(document), document["blocks"], _names(document["factors"], "factors")
    group, count, classes = decode_name(document["group"]), len(coding.items), document["classes"]
    _require(classes is None or (type(classes) is int and classes > 0), "the number of classes is malformed")
    names = [block["name"] for block in blocks]
    groups = () if group is None else _labels(names[:: classes or 1], "blocks")
    labels = block_names(groups, classes)
    stated = np.repeat(np.fromiter(groups, object), classes or 1).tolist() if groups else list(labels)
    _require(list(map(decode_name, names)) == stated, "the blocks do not agree with their groups and classes")
    covariates, class_covariates = (
        _read_covariates(document["covariates"]),
        _read_covariates(document["class_covariates"]),
    )
    if group is not None:
        _require(_labels([document["group"]], "columns")[0] not in coding.items, "the group's column is an item")
    moderators = _read_moderators(document)
    roles = Roles(group, groups, covariates=covariates, class_covariates=class_covariates, moderators=moderators)
    correlated = _positions(document["correlated"], count, "correlated")
    _require(all(isinstance(name, str) for name in factors), "a factor's name is not text")
    _require(
        all(isinstance(document[flag], bool) for flag in ("direct", "one_scale", "rounding", "by_quadrature")),
        "a flag is not true or false",
    )
    size = len(covariates.terms)
    class_terms, terms = 1 + len(class_covariates.terms) if (classes or 1) > 1 else 0, len(moderators.terms)
    extras = family_of(coding).extras
    layout = Layout(count, len(factors), size, document["direct"], extras, correlated, class_terms, terms, classes or 1)
    model = ScoringModel(
        coding,
        roles,
        labels,
        factors,
        _read_cells([block | dict.fromkeys(_OVER_TIME, ()) for block in blocks], layout),
        _numbers(blocks, "covariate_mean", (size,)),
        _numbers(blocks, "covariate_cov", (size, size)),
        _numbers(blocks, "proportions"),
        _numbers(blocks, "available", (count,), bool),
        document["one_scale"],
        _numbers(document["items"], "indicator", kind=bool),
        document["by_quadrature"],
        None if document["least_psi"] is None else _numbers([document], "least_psi", (len(blocks), count))[0],
        _numbers([document], "covariate_trends", (len(blocks), terms, size))[0] if terms else None,
    )
    if document["units"] is not None:
        model = _with_units(model, document["units"])
    _check_parameters(model)
    _check_parameters(model.for_scores)
    return model


def _read_cells(blocks: list[dict[str, Any]], layout: Layout) -> Parameters:
    matrices = [
        _optional(blocks, name, layout.defaults().extras) if name == "extras" else _numbers(blocks, name, shape)
        for name, shape in layout.shapes.items()
    ]
    return Parameters(layout, np.hstack([matrix.reshape(len(blocks), -1) for matrix in matrices]))


def _write_units(model: ScoringModel, whole: Parameters) -> dict[str, Any]:
    layout, timeline = whole.layout, model.roles.timeline
    return {
        "columns": [encode_name(name) for name in model.roles.unit],
        "time": timeline and encode_name(timeline.column),
        "occasions": timeline and [encode_name(label) for label in timeline.labels],
        "times": timeline and timeline.times,
        "hidden": model.hidden,
        **{name: getattr(layout, name) for name in ("factors", "upper", "direct", "correlated")},
        "blocks": [{name: _with_gaps(whole.view(name)[k]) for name in layout.shapes} for k in range(len(model.blocks))],
    }


def _with_units(model: ScoringModel, stored: dict[str, Any]) -> ScoringModel:
    roles, hidden, count = (
        replace(model.roles, unit=_names(stored["columns"], "units' columns")),
        tuple(stored["hidden"]),
        stored["factors"],
    )
    if stored["occasions"] is not None:
        labels = _labels(stored["occasions"], "occasions")
        times = None if stored["times"] is None else tuple(_numbers([stored], "times", (len(labels),))[0].tolist())
        timeline = Timeline(_labels([stored["time"]], "columns")[0], labels, times)
        arms = [] if timeline.column == roles.group else [each[0] for each in roles.groups[:: len(labels)]]  # type: ignore[index]
        groups = tuple(Occasion(arm, label) for arm in arms for label in labels) or labels
        _require(groups == roles.groups == model.blocks, "the blocks do not agree with the occasions")
        roles = replace(roles, groups=groups, timeline=timeline)
    _require(
        all(isinstance(name, str) for name in hidden) and type(count) is int and isinstance(stored["direct"], bool),
        "the units are malformed",
    )
    upper, among = (
        _positions(stored["upper"], count, "upper"),
        _positions(stored["correlated"], len(model.coding.items), "correlated"),
    )
    own = len(model.factors)
    is_growth = upper == tuple(range(own, count)) and len(hidden) == len(upper) and len(upper) in (0, 2 * own, 3 * own)
    is_nested = bool(upper) and len(hidden) in (0, own) and own + len(hidden) <= count and not roles.moderators.columns
    _require(
        is_growth if roles.timeline else is_nested and not model.is_mixture,
        "the units' factors do not agree with the model's",
    )
    layout = replace(model.parameters.layout, factors=count, direct=stored["direct"], correlated=among, upper=upper)
    whole = _read_cells(stored["blocks"], replace(layout, occasions=roles.occasions * bool(roles.timeline)))
    _require(
        len(whole.cells) == len(model.blocks) and (abs(whole.cells) < _LARGEST)[np.isfinite(whole.cells)].all(),
        "the units' blocks are malformed",
    )
    joined = Join.of(whole, np.full((roles.occasions, layout.items), True)).joined(whole) if roles.timeline else whole
    within = (
        Implied(joined).moments.within + np.eye(layout.items) * cluster_items(joined)
        if not roles.timeline
        else np.ones((1, 1))
    )
    is_positive = (np.linalg.eigvalsh(within) > 0).all() and (joined.psi >= 0).all() and is_valid(joined)
    _require(
        is_positive and all(np.allclose(m, m.mT) for m in joined.covariance_matrices()),
        "a covariance matrix of the units is not valid",
    )
    return replace(model, roles=roles, blocks=roles.groups or model.blocks, whole=whole, hidden=hidden)


def _positions(stored: Any, count: int, what: str) -> tuple[int, ...]:
    _require(all(type(each) is int and 0 <= each < count for each in stored), f"{what} names no item or factor")
    _require(len(set(stored)) == len(stored), f"{what} repeats an item or factor")
    return tuple(stored)


def _check_parameters(model: ScoringModel) -> None:
    """Refuse numbers that no fit gives, and that would spoil scores in silence."""
    parameters, marginal = model.parameters, model.marginal
    layout = parameters.layout
    _require((parameters.psi > 0).all(), "a residual variance is not positive")
    spreads = np.hstack([parameters.psi, diagonal(parameters.disturbance), diagonal(marginal.disturbance)])
    _require(
        ((abs(marginal.cells) < _LARGEST) | np.isinf(marginal.layout.defaults().cells)).all()
        and (abs(spreads) > 1 / _LARGEST).all(),
        "a parameter is out of range",
    )
    _require(not model.too_steep[model.available].any(), "an item is too steep to score")
    _require(model.roles.group is not None or model.available.all(), "an item has no parameters")
    _require(not diagonal(parameters.residual).any(), "a residual covariance stands on the diagonal")
    _require(
        (model.proportions > 0).all() and abs(model.proportions.sum() - 1) < 1e-6, "the proportions do not sum to one"
    )
    _require(
        model.families[0].allows(parameters.extras), "the gammas are out of order, or do not agree with their items"
    )
    residuals = parameters.residual.copy()
    diagonal(residuals)[:] += parameters.psi[:, list(layout.correlated)]
    for cov in (parameters.disturbance, model.marginal.disturbance, residuals):
        _require(
            np.allclose(cov, cov.mT) and (np.linalg.eigvalsh(cov) > 0).all(),
            "a covariance matrix is not positive definite",
        )
