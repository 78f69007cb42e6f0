"""The arrays of a GDA model, which kernels receive as one struct handle."""

from typing import NamedTuple

from ..core.class_weights import ClassWeights
from .factors import Factors
from .feature_presence import FeaturePresence
from .moments import Moments


class GaussianState(NamedTuple):
    """The sufficient statistics of a GDA model, and the factors derived from them."""

    class_weights: ClassWeights
    moments: Moments
    factors: Factors
    presence: FeaturePresence
