"""The estimator classes by kind. A class is imported when it is first requested."""

from collections.abc import Callable
from typing import Any

lazy from ..adaptive.classifier import AdaptiveGDA
lazy from ..gaussian.gda import GDA
lazy from ..naive_bayes.bernoulli import BernoulliNB
lazy from ..naive_bayes.categorical import CategoricalNB
lazy from ..naive_bayes.complement import ComplementNB
lazy from ..naive_bayes.multinomial import MultinomialNB
lazy from ..spam.filter import SpamFilter
lazy from .window import Window

#: Each estimator's name in model files and on the command line. `estimator_class` returns its
#: class; the lambdas defer the imports until then.
KINDS: dict[str, Callable[[], type[Any]]] = {
    "spam": lambda: SpamFilter,
    "adaptive-gda": lambda: AdaptiveGDA,
    "gda": lambda: GDA,
    "multinomial-nb": lambda: MultinomialNB,
    "bernoulli-nb": lambda: BernoulliNB,
    "complement-nb": lambda: ComplementNB,
    "categorical-nb": lambda: CategoricalNB,
    "window": lambda: Window,
}


def estimator_class(kind: str) -> type[Any]:
    """Return the estimator class of a kind.

    Parameters
    ----------
    kind
        A key of `KINDS`, such as "gda".

    Returns
    -------
    The subclass of `Estimator`. Its constructor's parameters depend on `kind`.

    Raises
    ------
    ValueError
        If `kind` is not in `KINDS`.
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return KINDS[kind]()
