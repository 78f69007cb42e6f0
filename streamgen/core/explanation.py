"""Feature attributions: the contribution of each feature to a prediction."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from .validation import FeatureName, Label

#: The key of the log-odds before any feature is observed.
PRIOR = "(prior)"


class Explanation(dict[FeatureName, float]):
    """Contributions by feature, which sum to log p(label | x) / p(against | x).

    The entries are sorted by magnitude, largest first.

    Parameters
    ----------
    label
        The class that a positive contribution favors. None if the model has no class.
    against
        The class that a negative contribution favors. None if the model has fewer than two.
    terms
        (feature, contribution) pairs. The contributions of a repeated feature are summed.

    Attributes
    ----------
    parts
        The same sum, grouped into a few named components. Empty unless the model defines those.

    Examples
    --------
    >>> explanation = Explanation("spam", "ham", [(PRIOR, -0.5), ("prize", 2.0)])
    >>> explanation.log_odds
    1.5
    >>> print(explanation)
    log-odds of 'spam' against 'ham': +1.500
       +2.000  'prize'
       -0.500  '(prior)'
    """

    def __init__(
        self,
        label: Label = None,
        against: Label = None,
        terms: Iterable[tuple[FeatureName, float]] = (),
    ) -> None:
        contributions: dict[FeatureName, float] = {}
        for name, term in terms:
            contributions[name] = contributions.get(name, 0.0) + float(term)
        super().__init__(sorted(contributions.items(), key=lambda item: -abs(item[1])))
        self.label = label
        self.against = against
        self.parts: dict[str, float] = {}

    @property
    def log_odds(self) -> float:
        """The sum of the contributions."""
        return math.fsum(self.values())

    def __str__(self) -> str:
        if self.against is None:
            return "nothing to explain: the model knows fewer than two classes"
        lines = [f"log-odds of {self.label!r} against {self.against!r}: {self.log_odds:+.3f}"]
        if self.parts:
            lines += [f"{term:+9.3f}  {component}" for component, term in self.parts.items()]
            lines.append("in detail:")
        lines += [f"{term:+9.3f}  {name!r}" for name, term in self.items()]
        return "\n".join(lines)


def get_top_features(
    names: Sequence[FeatureName], scores: np.ndarray, n: int
) -> list[tuple[FeatureName, float]]:
    """Return up to `n` (name, score) pairs with the largest nonzero absolute scores."""
    indices = np.argsort(-abs(scores), stable=True)[:n]
    return [(names[j], float(scores[j])) for j in indices if scores[j]]
