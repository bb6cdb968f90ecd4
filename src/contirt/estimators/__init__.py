"""The estimators: they turn options into plain values and fit."""

from contirt.estimators.irt import crm, mixture, rasch
from contirt.estimators.lavaan import growth, sem
from contirt.estimators.units import longitudinal, multilevel

__all__ = ["crm", "growth", "longitudinal", "mixture", "multilevel", "rasch", "sem"]
