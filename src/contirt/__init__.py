"""Item response theory for bounded continuous scores."""

from contirt.calibration import Calibration, load
from contirt.data.responses import Responses
from contirt.errors import ContirtWarning, ConvergenceWarning, DataError, HeywoodWarning, ModelError
from contirt.estimators import crm, growth, longitudinal, mixture, multilevel, rasch, sem
from contirt.results import Fit
from contirt.workflows.align import align
from contirt.workflows.bootstrap import bootstrap
from contirt.workflows.classes import select_classes
from contirt.workflows.compare import compare
from contirt.workflows.cross_validation import cross_validate
from contirt.workflows.dif import dif
from contirt.workflows.efa import efa
from contirt.workflows.invariance import invariance
from contirt.workflows.link import link
from contirt.workflows.posterior import HalfCauchy, InverseGamma, Normal, Pooled, sample_posterior
from contirt.workflows.sensitivity import sensitivity
from contirt.workflows.shorten import shorten

__version__ = "0.2.0"
__all__ = [
    "Calibration",
    "ContirtWarning",
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "HalfCauchy",
    "HeywoodWarning",
    "InverseGamma",
    "ModelError",
    "Normal",
    "Pooled",
    "Responses",
    "align",
    "bootstrap",
    "compare",
    "crm",
    "cross_validate",
    "dif",
    "efa",
    "growth",
    "invariance",
    "link",
    "load",
    "longitudinal",
    "mixture",
    "multilevel",
    "rasch",
    "sample_posterior",
    "select_classes",
    "sem",
    "sensitivity",
    "shorten",
]
