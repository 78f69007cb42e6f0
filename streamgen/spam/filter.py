"""The spam filter's public interface."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Literal, overload

import numpy as np

from ..core import batches
from ..core.estimator import Estimator
from ..core.explanation import Explanation
from ..core.interrupts import defer_sigint
from ..core.thresholds import Thresholds
from ..core.types import LabelBatch, MessageSample, SampleBatch, Shaped, WeightBatch
from ..core.validation import (
    FeatureName,
    Label,
    check_positive_integer,
    check_weight,
    format_value,
)
from ..jit import FloatArray
from ..persistence.state import ModelState, StateDict
from ..text.tokenizer import NormalizedMessage, TokenizedMessage
from .corrections import get_active_label, learn_label, learn_pseudo_label, unlearn_label
from .explanation import explain_message
from .identity import NO_ID, Identifier, hash_id, hash_user, identify_message
from .label_noise import compute_flipped_fraction
from .message import normalize_message
from .personalization import NO_USER
from .state import SpamFilterState

type Verdict = Literal["spam", "unsure", "ham"]
#: The parameters `ids` and `users`: one identifier or None for each row.
type IdentifierBatch = Collection[Identifier | None] | Shaped

# Until it has learned this many messages of each class, the filter's verdict is "unsure".
_MIN_MESSAGES_PER_CLASS = 10
_MAX_INTEGER_PARAMETER = 2**30


class SpamFilter(Estimator[MessageSample]):
    """A spam filter for raw mail and short text: naive Bayes on hashed counts, calibrated online.

    A message is text (`str`), raw mail (`bytes`) or a dict of text fields. Its label is `True`
    for spam and `False` for ham.

    Every method that takes a message raises `TypeError` if it has another type, and `ValueError`
    if it is larger than `streamgen.spam.mail.MAX_MESSAGE_BYTES` or its parts are nested more than
    256 deep. An `id` or `user` that is not a string or an integer raises `TypeError`.

    Parameters
    ----------
    spam_cutoff
        The verdict is "spam" at or above this probability.
    ham_cutoff
        The verdict is "ham" at or below this probability, and "unsure" between the two cutoffs.
    max_tokens
        The maximum number of tokens, at 32 bytes each. At the limit, stale and rare tokens are
        evicted.
    max_history
        The number of latest labels that can be deduplicated, corrected or unlearned.

    Raises
    ------
    ValueError
        Unless 0 <= `ham_cutoff` <= `spam_cutoff` <= 1, and `max_tokens` and `max_history` are
        integers from 1 to 2**30.

    Examples
    --------
    >>> model = SpamFilter()
    >>> model.learn_one("Win a free prize now", True, id="m1")
    >>> model.learn_one("Lunch at noon?", True, id="m2")
    >>> model.learn_one("Lunch at noon?", False, id="m2")  # a correction
    >>> model.class_counts
    {False: 1.0, True: 1.0}
    >>> model.predict_one("Claim your free prize"), model.predict_one("Is lunch at one?")
    (True, False)
    """

    kind = "spam"
    capabilities = frozenset({"unlearn", "users"})
    input_type = "messages"

    def __init__(
        self,
        spam_cutoff: float = 0.95,
        ham_cutoff: float = 0.2,
        max_tokens: int = 2_000_000,
        max_history: int = 200_000,
    ) -> None:
        super().__init__()
        self._set_cutoffs(spam_cutoff, ham_cutoff)
        self.max_tokens = check_positive_integer("max_tokens", max_tokens, _MAX_INTEGER_PARAMETER)
        self.max_history = check_positive_integer(
            "max_history", max_history, _MAX_INTEGER_PARAMETER
        )
        self._state = SpamFilterState(self.max_tokens, self.max_history)
        # The last sample and its tokens, since the sample just scored is often learned next.
        self._token_cache: tuple[MessageSample, TokenizedMessage] | None = None

    @property
    def spam_cutoff(self) -> float:
        """The probability at or above which the verdict is "spam". It can be set at any time."""
        return self._cutoffs[0]

    @spam_cutoff.setter
    def spam_cutoff(self, value: float) -> None:
        self._set_cutoffs(value, self.ham_cutoff)

    @property
    def ham_cutoff(self) -> float:
        """The probability at or below which the verdict is "ham". It can be set at any time."""
        return self._cutoffs[1]

    @ham_cutoff.setter
    def ham_cutoff(self, value: float) -> None:
        self._set_cutoffs(self.spam_cutoff, value)

    @property
    def class_counts(self) -> dict[Label, float]:
        """The weight of ham (`False`) and spam (`True`) that was learned and not unlearned."""
        with self._lock:
            return dict(zip((False, True), self._state.class_weights, strict=True))

    @property
    def token_count(self) -> int:
        """The number of tokens stored, users' weights included. It is at most `max_tokens`."""
        with self._lock:
            return self._state.counts.size

    @property
    def wrong_label_share(self) -> float:
        """The estimated rate of label noise: the fraction of recent labels that were wrong."""
        with self._lock:
            return compute_flipped_fraction(self._state.arrays.noise_counts)

    @property
    def confirmations_wanted(self) -> int:
        """The confirmation budget: how many more pseudo-labels `confirm_one` would learn."""
        with self._lock:
            if min(self._state.class_weights) < _MIN_MESSAGES_PER_CLASS:
                return 0
            return max(self._state.confirmation_budget, 0)

    def predict_proba_one(
        self, x: MessageSample, user: Identifier | None = None, **kwargs: object
    ) -> dict[Label, float]:
        """Predict the probabilities of ham and spam for one message.

        Parameters
        ----------
        x
            The message.
        user
            The recipient, whose personal model is added to the shared one. Case is ignored.
        **kwargs
            Ignored. They are part of river's interface.

        Returns
        -------
        dict
            The probabilities of `False` (ham) and `True` (spam). Both are 0.5 in an empty filter.
        """
        tokens, user_hash = self._tokenize_sample(x), NO_USER if user is None else hash_user(user)
        with self._lock:
            p_spam = self._state.predict_spam_probability(tokens, user_hash)
        return {False: 1 - p_spam, True: p_spam}

    @overload
    def predict_proba_many(
        self,
        X: Sequence[MessageSample | Sequence[object]] | np.ndarray,
        users: IdentifierBatch | None = None,
    ) -> FloatArray: ...

    @overload
    def predict_proba_many(self, X: Shaped, users: IdentifierBatch | None = None) -> Any: ...

    def predict_proba_many(
        self, X: SampleBatch[MessageSample], users: IdentifierBatch | None = None
    ) -> Any:
        """Predict the probabilities of ham and spam for a batch of messages.

        Parameters
        ----------
        X
            A sequence or series of messages, or a frame whose rows are dicts of fields.
        users
            The recipient of each message.

        Returns
        -------
        numpy.ndarray or DataFrame
            A column for ham and one for spam; a frame if `X` is a frame or a series.

        Raises
        ------
        ValueError
            If `users` does not have one value for each message.
        """
        return batches.format_probabilities(X, self._predict_proba_rows(X, users), self.classes)

    @overload
    def predict_many(
        self,
        X: Sequence[MessageSample | Sequence[object]] | np.ndarray,
        users: IdentifierBatch | None = None,
    ) -> np.ndarray: ...

    @overload
    def predict_many(self, X: Shaped, users: IdentifierBatch | None = None) -> Any: ...

    def predict_many(
        self, X: SampleBatch[MessageSample], users: IdentifierBatch | None = None
    ) -> Any:
        """Predict the more probable label of each message. The cutoffs do not apply.

        Parameters
        ----------
        X
            A sequence or series of messages, or a frame whose rows are dicts of fields.
        users
            The recipient of each message.

        Returns
        -------
        numpy.ndarray or Series
            `True` for spam and `False` for ham; a series if `X` is a frame or a series.

        Raises
        ------
        ValueError
            If `users` does not have one value for each message.
        """
        return batches.format_labels(X, self._predict_proba_rows(X, users), self.classes)

    def verdict(self, p_spam: float) -> Verdict:
        """Apply the cutoffs to a probability of spam.

        Parameters
        ----------
        p_spam
            The probability of spam.

        Returns
        -------
        {"spam", "unsure", "ham"}
            The verdict. It is "unsure" until 10 messages of each class have been learned.

        Raises
        ------
        ValueError
            If `p_spam` is not from 0 to 1.
        """
        if not 0 <= p_spam <= 1:
            raise ValueError(f"p_spam must be from 0 to 1; got {format_value(p_spam)}")
        if min(self._state.class_weights) < _MIN_MESSAGES_PER_CLASS:
            return "unsure"
        if p_spam >= self.spam_cutoff:
            return "spam"
        return "ham" if p_spam <= self.ham_cutoff else "unsure"

    def verdict_one(self, x: MessageSample, user: Identifier | None = None) -> Verdict:
        """Predict the verdict for one message.

        Parameters
        ----------
        x
            The message.
        user
            The recipient.

        Returns
        -------
        {"spam", "unsure", "ham"}
            The result of `verdict` for the message's probability of spam.
        """
        return self.verdict(self.predict_proba_one(x, user)[True])

    def learn_one(
        self,
        x: MessageSample,
        y: Label,
        w: float = 1.0,
        id: Identifier | None = None,
        user: Identifier | None = None,
    ) -> None:
        """Learn one labeled message.

        If `user` has labeled the message before, the same label does nothing, and the other label
        replaces the first. Mail is identified by its headers and words; others need an `id`.

        Parameters
        ----------
        x
            The message.
        y
            `True` or 1 for spam, and `False` or 0 for ham.
        w
            The weight: the message is learned as if it had occurred `w` times. Any weight above
            16 changes only `class_counts`.
        id
            An identifier by which the label can be deduplicated, corrected or unlearned.
        user
            The user who gave the label.

        Raises
        ------
        ValueError
            If `y` or `w` is invalid. The model is then unchanged.
        """
        tokens, is_spam, weight = self._tokenize_sample(x), _check_label(y), check_weight(w)
        id_hash = NO_ID if id is None else hash_id(id)
        user_hash = NO_USER if user is None else hash_user(user)
        with self._lock:
            learn_label(self._state, tokens, is_spam, weight, id_hash, user_hash)

    def learn_many(
        self,
        X: SampleBatch[MessageSample],
        y: LabelBatch,
        w: WeightBatch = None,
        ids: IdentifierBatch | None = None,
        users: IdentifierBatch | None = None,
    ) -> None:
        """Learn a batch of messages in order, as `learn_one` does.

        Parameters
        ----------
        X
            A sequence or series of messages, or a frame whose rows are dicts of fields.
        y
            The label of each message.
        w
            One weight for all messages, or one for each. The default is 1.
        ids
            The id of each message.
        users
            The user who gave each label.

        Raises
        ------
        ValueError
            If a label or a weight is invalid, or an argument does not have one value for each
            message. After any error, no message has been learned.
        """
        messages = _normalize_messages(X)
        row_count = len(messages)
        labels = [_check_label(label) for label in batches.read_labels(y, row_count)]
        weights = batches.read_weights(w, row_count).tolist()
        id_hashes = list(map(hash_id, _read_identifiers("ids", ids, row_count)))
        user_hashes = list(map(hash_user, _read_identifiers("users", users, row_count)))
        with self._lock:
            self._learn_batch(messages, labels, weights, id_hashes, user_hashes)

    def confirm_one(
        self,
        x: MessageSample,
        y: Label,
        user: Identifier | None = None,
        id: Identifier | None = None,
    ) -> None:
        """Learn a verdict that no user has corrected, as a pseudo-label.

        Call this for all such verdicts or for a sample of them. While `confirmations_wanted` is 0,
        it returns without reading `x`. A pseudo-label is not in `class_counts`, never replaces a
        label, and is replaced by a later one.

        Parameters
        ----------
        x
            The message.
        y
            `True` if the verdict was "spam", and `False` if it was "ham".
        user
            The recipient.
        id
            The message's id, as in `learn_one`.

        Raises
        ------
        ValueError
            If `y` is invalid.
        """
        is_spam, id_hash, user_hash = _check_label(y), hash_id(id), hash_user(user)
        with self._lock:
            if self.confirmations_wanted:
                tokens = self._tokenize_sample(x)
                learn_pseudo_label(self._state, tokens, is_spam, id_hash, user_hash)

    def unlearn_one(
        self,
        x: MessageSample,
        y: Label,
        w: float = 1.0,
        id: Identifier | None = None,
        user: Identifier | None = None,
    ) -> None:
        """Unlearn a label.

        Parameters
        ----------
        x
            The message.
        y
            The label that was learned.
        w
            The weight to unlearn. For a message with an id or identifying headers, any positive
            weight unlearns the whole label.
        id
            The id that the label was learned with.
        user
            The user that the label was learned with.

        Raises
        ------
        ValueError
            If `y` or `w` is invalid, or no such label is among the last `max_history`.
        """
        tokens, is_spam, weight = self._tokenize_sample(x), _check_label(y), check_weight(w)
        with self._lock:
            unlearn_label(self._state, tokens, is_spam, weight, id, hash_user(user))

    def can_recognise(self, x: MessageSample) -> bool:
        """Return whether a message can be deduplicated without an id.

        Parameters
        ----------
        x
            The message.

        Returns
        -------
        bool
            True if it has a `Message-ID` header, or both `From` and `Date`.
        """
        return identify_message(self._tokenize_sample(x), NO_ID, NO_USER).is_unique

    def label_of(
        self, x: MessageSample, id: Identifier | None = None, user: Identifier | None = None
    ) -> bool | None:
        """Return the active label of a message.

        Parameters
        ----------
        x
            The message.
        id
            The id that the label was learned with.
        user
            The user that the label was learned with.

        Returns
        -------
        bool or None
            `True` for spam and `False` for ham. None if the message has no label among the last
            `max_history`, has only a pseudo-label, or has neither an id nor identifying headers.
        """
        identity = identify_message(self._tokenize_sample(x), hash_id(id), hash_user(user))
        with self._lock:
            return get_active_label(self._state.undo_log, identity)

    def explain_one(
        self,
        x: MessageSample,
        label: Label = None,
        against: Label = None,
        user: Identifier | None = None,
        words: int | None = None,
    ) -> Explanation:
        """Split a message's log-odds into contributions by word, and by component in `parts`.

        Parameters
        ----------
        x
            The message.
        label
            The class whose log-odds are explained. The default is spam.
        against
            The class that it is compared with. The default is the other one.
        user
            The recipient.
        words
            Name only this many of the largest contributions, and sum the rest as "(other words)".
            That is much faster.

        Returns
        -------
        Explanation
            The contributions by name, largest first.

        Raises
        ------
        ValueError
            If `label` or `against` is not a class, or `words` is not a positive integer.
        """
        if words is not None:
            words = check_positive_integer("words", words, _MAX_INTEGER_PARAMETER)
        tokens = self._tokenize_sample(x)
        has_subject = _has_subject(x, tokens.message)
        with self._lock:
            classes = super().explain_one(x, label, against)  # validates and resolves both classes
            by_name, by_component = explain_message(
                self._state, tokens, hash_user(user), has_subject, words
            )
        sign = int(classes.label) - int(classes.against)
        terms = [(name, sign * term) for name, term in by_name]
        explanation = Explanation(classes.label, classes.against, terms)
        explanation.parts = {component: sign * term for component, term in by_component.items()}
        return explanation

    def debug_one(self, x: MessageSample, user: Identifier | None = None) -> str:
        """Format the explanation of a message's log-odds of spam.

        Parameters
        ----------
        x
            The message.
        user
            The recipient.

        Returns
        -------
        str
            The result of `explain_one`, as a table.
        """
        return str(self.explain_one(x, user=user))

    def telling_features(self, n: int = 10) -> dict[Label, list[tuple[FeatureName, float]]]:
        """Return the most discriminative words of each class.

        Parameters
        ----------
        n
            The maximum number of words for each class. The filter stores up to 1,024 in all.

        Returns
        -------
        dict
            For `False` (ham) and `True` (spam), pairs of a word and its log-likelihood ratio in
            favour of that class, largest first.
        """
        with self._lock:
            state = self._state
            ratios = state.top_tokens.compute_log_ratios(state.counts.slots, state.arrays.totals)
        return {
            label: sorted(
                ((name, sign * ratio) for name, ratio in ratios.items() if sign * ratio > 0),
                key=lambda item: -item[1],
            )[:n]
            for label, sign in ((False, -1), (True, 1))
        }

    def _set_cutoffs(self, spam_cutoff: Any, ham_cutoff: Any) -> None:
        are_numbers = isinstance(spam_cutoff, Real) and isinstance(ham_cutoff, Real)
        if not (are_numbers and 0 <= ham_cutoff <= spam_cutoff <= 1):
            raise ValueError(
                "the cutoffs must be numbers with 0 <= ham_cutoff <= spam_cutoff <= 1; got "
                f"ham_cutoff={format_value(ham_cutoff)} and spam_cutoff={format_value(spam_cutoff)}"
            )
        self._cutoffs = float(spam_cutoff), float(ham_cutoff)

    def _set_thresholds(self, thresholds: Thresholds) -> None:
        if thresholds:
            raise ValueError(
                f"a spam filter takes no thresholds; got {format_value(dict(thresholds))}. "
                "Set spam_cutoff and ham_cutoff instead"
            )

    def _apply_parameters(self, values: dict[str, Any]) -> None:
        """Validate both cutoffs together, so that one can move past the other's old value."""
        self.thresholds = values.get("thresholds")
        self._set_cutoffs(
            values.get("spam_cutoff", self.spam_cutoff), values.get("ham_cutoff", self.ham_cutoff)
        )

    def _tokenize_sample(self, x: MessageSample) -> TokenizedMessage:
        cache = self._token_cache  # read once, since the lock is not held
        if cache is not None and _is_same_sample(x, cache[0]):
            return cache[1]
        tokens = TokenizedMessage(normalize_message(x))
        self._token_cache = dict(x) if isinstance(x, dict) else x, tokens
        return tokens

    @defer_sigint
    def _learn_batch(
        self,
        messages: list[NormalizedMessage],
        labels: list[bool],
        weights: list[float],
        id_hashes: list[int],
        user_hashes: list[int],
    ) -> None:
        rows = zip(messages, labels, weights, id_hashes, user_hashes, strict=True)
        for message, is_spam, weight, id_hash, user_hash in rows:
            learn_label(self._state, TokenizedMessage(message), is_spam, weight, id_hash, user_hash)

    def _predict_proba_rows(
        self, X: SampleBatch[MessageSample], users: IdentifierBatch | None = None
    ) -> FloatArray:
        messages = _normalize_messages(X)
        user_hashes = map(hash_user, _read_identifiers("users", users, len(messages)))
        with self._lock:
            predict = self._state.predict_spam_probability
            tokenized = map(TokenizedMessage, messages)
            p_spam = np.array(list(map(predict, tokenized, user_hashes, strict=True)))
        return np.column_stack([1 - p_spam, p_spam])

    def _iter_contributions(
        self, x: MessageSample, label: Label, against: Label
    ) -> Iterable[tuple[FeatureName, float]]:
        return ()  # `explain_one` computes them, because they depend on the user

    def _get_state(self) -> ModelState:
        return ModelState(self._state.get_statistics(), {})

    def _restore_state(self, statistics: StateDict, cache: StateDict | None) -> None:
        state = SpamFilterState(self.max_tokens, self.max_history)
        state.restore_statistics(statistics)
        self._state = state

    @property
    def _multiclass(self) -> bool:
        return False


def _is_same_sample(x: MessageSample, cached: MessageSample) -> bool:
    """Return True if object identity alone shows that `x` has the same tokens as `cached`."""
    if isinstance(x, dict):
        return (
            isinstance(cached, dict)
            and len(x) == len(cached)
            and all(name in cached and value is cached[name] for name, value in x.items())
        )
    return x is cached and isinstance(x, (str, bytes))


def _has_subject(x: MessageSample, message: NormalizedMessage) -> bool:
    """Return whether the sample `x`, normalized as `message`, has a subject field or header."""
    if not isinstance(x, (str, bytes)) and any(
        str(name).lower() == "subject" for name, value in x.items() if value
    ):
        return True
    return b"\nsubject:" in b"\n" + message.text[: message.body_start]


def _normalize_messages(X: SampleBatch[MessageSample]) -> list[NormalizedMessage]:
    samples = batches.convert_to_dicts(X) if hasattr(X, "columns") else batches.convert_to_list(X)
    messages = list(map(normalize_message, samples))
    batches.check_row_count(X, len(messages))
    return messages


def _check_label(y: Label) -> bool:
    """Return whether the label `y` means spam."""
    if y is True or y is False or (isinstance(y, Integral | np.bool_) and y in (0, 1)):
        return bool(y)
    raise ValueError(
        f"the label y must be True or 1 for spam, or False or 0 for ham; got {format_value(y)}"
    )


def _read_identifiers(
    parameter: str, values: IdentifierBatch | None, row_count: int
) -> list[Identifier | None]:
    """Return the argument `ids` or `users` as a list with one value for each row."""
    identifiers = [None] * row_count if values is None else batches.convert_to_list(values)
    if len(identifiers) != row_count:
        raise ValueError(
            f"{parameter} must have one value for each of the {row_count} samples; "
            f"got {len(identifiers)}"
        )
    return identifiers
