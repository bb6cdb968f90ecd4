"""The estimators: they turn options into plain values and fit."""

from contirt.estimators.irt import crm, mixture, rasch
from contirt.estimators.lavaan import growth, sem

__all__ = ["crm", "growth", "mixture", "rasch", "sem"]
