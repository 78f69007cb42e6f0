"""The kernels that score a message and apply its label to the statistics."""

import math
from typing import NamedTuple

import numpy as np

from ..jit import FloatArray, IntArray, kernel
from ..text.hashed_counts import KeyArray, SlotArray
from .calibration import (
    VARIANCE_INFLATION,
    compute_likelihood_update,
    compute_log_odds,
    compute_sigmoid,
    reset_zero_variances,
    update_posterior,
)
from .features import (
    INPUT_COUNT,
    MEAN_EVIDENCE,
    PREFIX_SCORE,
    SUFFIX_SCORE,
    USER_LOG_ODDS,
    compute_features,
    update_token_counts,
)
from .label_noise import (
    compute_count_fraction,
    compute_label_confidence,
    estimate_flip_rate,
    update_noise_counts,
)
from .personalization import NO_USER, compute_user_log_odds, update_user_weights
from .undo_log import UndoRecordArray

# A message is counted with its loss, 1 − sigmoid(this × its mean evidence for the label's class).
_LOSS_SHARPNESS = 7.5
# The largest errors are often label noise, which must not outweigh the other labels.
_MAX_LOSS = 0.3
# A message with a lower loss is uninformative, and is not counted.
_MIN_LOSS = 0.03
# A pseudo-label is counted with less weight; spam with the least, as the user may not have seen it.
_PSEUDO_HAM_WEIGHT = 0.6
_PSEUDO_SPAM_WEIGHT = 0.04

# A sender can pad spam with ham on either side. So a prefix or suffix score above its threshold
# puts a floor under the log-odds, which corresponds to a probability from 0.21 to 0.38.
_PREFIX_THRESHOLD = 0.15
_SUFFIX_THRESHOLD = 0.3
_MIN_FLOOR_LOG_ODDS = -1.35
_MAX_FLOOR_LOG_ODDS = -0.5

# Even without label noise, this fraction of a user's labels reflects a personal preference.
_MIN_USER_FLIP_RATE = 0.02
# The step of a user's model after a prediction that was completely wrong.
_FULL_USER_STEP_LOG_ODDS = 8.0
# A smaller step is not worth the keys that it would add.
_MIN_USER_STEP_LOG_ODDS = 0.3

# Users who report only errors hide the correct predictions. So each reported error allows this many
# pseudo-labels, and each label that agrees with the prediction removes as many: if labels are an
# unbiased sample, self-training would only let new campaigns through.
_PSEUDO_LABELS_PER_ERROR = 40
_MAX_CONFIRMATION_BUDGET = 1_000
_MIN_CONFIRMATION_BUDGET = -20
# The default cutoffs define agreement, since learning must not depend on the configured ones.
_CONFIDENT_SPAM_PROBABILITY = 0.95
_CONFIDENT_HAM_PROBABILITY = 0.2


class FilterArrays(NamedTuple):
    """The filter's arrays of fixed size. Kernels take them as one struct handle."""

    #: The sum of the token counts, by token group and class. Eviction does not change it.
    totals: FloatArray
    #: The calibration's posterior.
    mean: FloatArray
    covariance: FloatArray
    #: See `label_noise`.
    noise_counts: FloatArray
    #: The feature vector of the message that was scored last.
    features: FloatArray


class LabelUpdate(NamedTuple):
    """One label. The fields are those of the same name in `UNDO_RECORD_DTYPE`."""

    message_key: int
    user_hash: int
    timestamp: int
    previous_run: int
    weight: float
    is_spam: bool
    is_unique: bool
    is_pseudo_label: bool


class UpdateContext(NamedTuple):
    """The state of the filter that decides how a label is applied."""

    #: The prediction for the message before this update.
    p_spam: float
    #: Whether both classes have enough labels for a prediction to be meaningful.
    is_warmed_up: bool
    should_calibrate: bool
    #: Whether the label may be discounted as noise. Otherwise its confidence is 1.
    should_estimate_confidence: bool
    #: Whether the label belongs to a mailbox import, which is counted with a constant weight.
    is_bulk_import: bool
    confirmation_budget: int
    max_new_keys: int


@kernel
def score_message(
    arrays: FilterArrays, slots: SlotArray, keys: KeyArray, group_bounds: IntArray, user_hash: int
) -> float:
    """Fill `arrays.features` for a message, and return its probability of spam."""
    features = arrays.features
    for index, value in enumerate(compute_features(slots, arrays.totals, keys, group_bounds)):
        features[index] = value
    features[USER_LOG_ODDS] = compute_user_log_odds(slots, keys, group_bounds, user_hash)
    log_odds = compute_log_odds(arrays.mean, arrays.covariance, features, VARIANCE_INFLATION)[0]
    prefix_term, suffix_term = apply_score_floor(log_odds, features)
    return compute_sigmoid(log_odds + prefix_term + suffix_term + features[USER_LOG_ODDS])


@kernel
def apply_score_floor(log_odds: float, features: FloatArray) -> tuple[float, float]:
    """Return the terms that the prefix's floor, and then the suffix's, add to `log_odds`."""
    prefix_term = _compute_floor_term(log_odds, features[PREFIX_SCORE] - _PREFIX_THRESHOLD)
    suffix_excess = features[SUFFIX_SCORE] - _SUFFIX_THRESHOLD
    return prefix_term, _compute_floor_term(log_odds + prefix_term, suffix_excess)


@kernel
def _compute_floor_term(log_odds: float, excess_score: float) -> float:
    if excess_score < 0:
        return 0.0
    return max(min(_MIN_FLOOR_LOG_ODDS + excess_score, _MAX_FLOOR_LOG_ODDS) - log_odds, 0.0)


@kernel
def apply_label(
    arrays: FilterArrays,
    slots: SlotArray,
    keys: KeyArray,
    group_bounds: IntArray,
    undo_records: UndoRecordArray,
    row: int,
    label: LabelUpdate,
    context: UpdateContext,
) -> tuple[float, int, int]:
    """Apply `label` to the message that was scored last, and fill in `undo_records[row]`.

    Return the label's weight in the token counts, the number of new keys, and the new confirmation
    budget. Values are read back from the record, so that unlearning finds the same rounding.
    """
    mean, covariance, features = arrays.mean, arrays.covariance, arrays.features
    is_spam, user_hash, timestamp = label.is_spam, label.user_hash, label.timestamp
    weight, sign = min(label.weight, 1.0), 1.0 if is_spam else -1.0
    record = undo_records[row]
    record.message_key, record.user_hash, record.timestamp = label.message_key, user_hash, timestamp
    record.previous_run, record.weight, record.is_spam = label.previous_run, label.weight, is_spam
    record.is_unique, record.is_pseudo_label = label.is_unique, label.is_pseudo_label
    for index in range(INPUT_COUNT):
        record.inputs[index] = features[index]

    # 1. Estimate the confidence in the label. To the extent that the user's model explains it, it
    # is noise to the shared filter.
    other_flip_rate = estimate_flip_rate(arrays.noise_counts, not is_spam)
    if user_hash != NO_USER:
        log_flip_rate = math.log(max(other_flip_rate, _MIN_USER_FLIP_RATE))
        other_flip_rate = compute_sigmoid(log_flip_rate + max(sign * features[USER_LOG_ODDS], 0.0))
    class_probability = compute_sigmoid(sign * compute_log_odds(mean, covariance, features, 1.0)[0])
    confidence = 1.0
    if context.should_estimate_confidence:
        flip_rate = estimate_flip_rate(arrays.noise_counts, is_spam)
        confidence = compute_label_confidence(class_probability, flip_rate, other_flip_rate)
    record.label_confidence = confidence
    measures_noise = context.should_calibrate and not label.is_pseudo_label
    record.noise_weight = weight if measures_noise and other_flip_rate < 0.3 else 0.0
    noise_weight = np.float64(record.noise_weight)
    update_noise_counts(
        arrays.noise_counts, is_spam, np.float64(record.label_confidence), noise_weight
    )

    # 2. Update the calibration.
    record.precision = record.shift = 0.0
    if context.should_calibrate:
        reset_zero_variances(covariance)
        precision, shift = compute_likelihood_update(
            mean, covariance, features, is_spam, confidence
        )
        record.precision, record.shift = weight * precision, weight * shift
        update_posterior(mean, covariance, features, record.precision, record.shift)

    # 3. Update the token counts.
    loss = _MAX_LOSS
    if not context.is_bulk_import:
        loss = compute_sigmoid(-sign * _LOSS_SHARPNESS * features[MEAN_EVIDENCE])
    count_fraction = compute_count_fraction(confidence, other_flip_rate)
    count_weight = weight * min(loss, _MAX_LOSS) * count_fraction
    if label.is_pseudo_label:
        count_weight *= _PSEUDO_SPAM_WEIGHT if is_spam else _PSEUDO_HAM_WEIGHT
    is_informative = loss >= _MIN_LOSS and count_weight > weight * 1e-3
    record.count_weight = count_weight if is_informative else 0.0
    totals, capacity, new_key_count = arrays.totals, context.max_new_keys, 0
    if record.count_weight:
        new_key_count = update_token_counts(
            slots, totals, keys, group_bounds, is_spam, count_weight, 1.0, timestamp, capacity
        )

    # 4. Update the user's model. It cancels a term that opposes the label, and learns a label that
    # the shared filter treats as noise.
    step = max(-sign * features[USER_LOG_ODDS], 0.0)
    if confidence < 0.5:
        error = 1 - context.p_spam if is_spam else context.p_spam
        step = max(step, _FULL_USER_STEP_LOG_ODDS * error)
    record.user_step = 0.0
    if user_hash != NO_USER and not label.is_pseudo_label and step >= _MIN_USER_STEP_LOG_ODDS:
        record.user_step = weight * step
        step, capacity = np.float64(record.user_step), capacity - new_key_count
        new_key_count += update_user_weights(
            slots, keys, group_bounds, user_hash, is_spam, step, 1.0, timestamp, capacity
        )

    # 5. Update the confirmation budget.
    if label.is_pseudo_label:
        change = -1
    elif _is_confidently_predicted(context.p_spam, is_spam):
        change = -_PSEUDO_LABELS_PER_ERROR * context.is_warmed_up
    else:
        change = _PSEUDO_LABELS_PER_ERROR * context.is_warmed_up
    budget = clip_confirmation_budget(context.confirmation_budget + change)
    record.budget_change = budget - context.confirmation_budget
    return record.count_weight, new_key_count, budget


@kernel
def _is_confidently_predicted(p_spam: float, is_spam: bool) -> bool:
    if is_spam:
        return p_spam >= _CONFIDENT_SPAM_PROBABILITY
    return p_spam <= _CONFIDENT_HAM_PROBABILITY


@kernel
def clip_confirmation_budget(budget: int) -> int:
    """Return `budget` within its bounds. A negative budget offsets later errors."""
    return max(min(budget, _MAX_CONFIRMATION_BUDGET), _MIN_CONFIRMATION_BUDGET)
