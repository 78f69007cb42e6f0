"""Generative classifiers that learn from a stream.

Names are imported on first use, so that a program loads only the estimators that it uses.
"""

from .core.registry import KINDS, estimator_class
lazy from . import plot as plot
lazy from . import sklearn as sklearn
lazy from .adaptive.classifier import AdaptiveGDA
lazy from .core.estimator import Estimator
lazy from .core.explanation import Explanation
lazy from .core.window import Window
lazy from .gaussian.gda import GDA
lazy from .naive_bayes.bernoulli import BernoulliNB
lazy from .naive_bayes.categorical import CategoricalNB
lazy from .naive_bayes.complement import ComplementNB
lazy from .naive_bayes.multinomial import MultinomialNB
lazy from .persistence.model_file import ModelFileError, load
lazy from .spam.filter import SpamFilter

__version__ = "0.3.0.dev0"

__all__ = [
    "GDA",
    "KINDS",
    "AdaptiveGDA",
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "Estimator",
    "Explanation",
    "ModelFileError",
    "MultinomialNB",
    "SpamFilter",
    "Window",
    "estimator_class",
    "load",
]


def __dir__() -> list[str]:
    """Omit `plot` and `sklearn`, so that `help` works without their optional dependencies."""
    return sorted(__all__)
