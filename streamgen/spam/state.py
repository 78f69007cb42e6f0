"""The spam filter's statistics: scoring, learning and unlearning one label, and serialization."""

import numpy as np

from ..jit import FloatArray, make_struct_handle
from ..persistence.state import (
    StateDict,
    encode_posterior,
    restore_array,
    restore_arrays,
    restore_posterior,
)
from ..text.hashed_counts import HashedCountTable
from ..text.tokenizer import GROUP_COUNT, STORED_GROUP_NAMES, TokenizedMessage
from .calibration import create_prior, decay_posterior, update_posterior
from .features import FEATURE_COUNT, STORED_INPUT_NAMES, update_token_counts
from .identity import MessageIdentity
from .label_noise import create_noise_counts, update_noise_counts
from .personalization import NO_USER, update_user_weights
from .top_tokens import TopTokenTable
from .undo_log import UndoLog
from .update import (
    FilterArrays,
    LabelUpdate,
    UpdateContext,
    apply_label,
    clip_confirmation_budget,
    score_message,
)

# Only a message that is counted with at least this weight is searched for top tokens.
_MIN_TOP_TOKEN_COUNT_WEIGHT = 0.15
# A run of equal labels that is less probable than this is a mailbox import. It is uninformative
# about the odds of spam, so the calibration skips it.
_MIN_RUN_PROBABILITY = 1e-9
# The labels that each class needs before there is any evidence to calibrate.
_WARMUP_LABELS = 2
# The calibration has few parameters to learn, so it can decay faster than the counts.
_CALIBRATION_HALF_LIFE_LABELS = 2**13
_COUNT_HALF_LIFE_LABELS = 2**17


class SpamFilterState:
    """The token counts, their calibration, and the undo log that allows unlearning."""

    def __init__(self, max_tokens: int, max_history: int) -> None:
        mean, covariance = create_prior()
        self.arrays = FilterArrays(
            totals=np.zeros((GROUP_COUNT, 2)),
            mean=mean,
            covariance=covariance,
            noise_counts=create_noise_counts(),
            features=np.zeros(FEATURE_COUNT),
        )
        self._handle = make_struct_handle(self.arrays)
        self.counts = HashedCountTable(max_tokens)
        self.undo_log = UndoLog(max_history)
        self.top_tokens = TopTokenTable()
        #: The weight of the ham and of the spam that has been learned and not unlearned.
        self.class_weights = [0.0, 0.0]
        #: The length of the current run of equal labels: positive for spam, negative for ham.
        self.label_run = 0
        #: How many pseudo-labels may be learned.
        self.confirmation_budget = 0
        # The last prediction. It is valid until the statistics change, which clears the tokens.
        self._scored_tokens: TokenizedMessage | None = None
        self._scored_user_hash = NO_USER
        self._scored_p_spam = 0.5

    def predict_spam_probability(self, tokens: TokenizedMessage, user_hash: int) -> float:
        """Return the probability of spam, and leave the message's features in `arrays`."""
        self._scored_tokens = None  # after a Ctrl-C, the features may be another message's
        p_spam = score_message(
            self._handle, self.counts.slots, tokens.keys, tokens.group_bounds, user_hash
        )
        self._scored_user_hash, self._scored_p_spam = user_hash, p_spam
        self._scored_tokens = tokens
        return p_spam

    def learn_message(
        self,
        tokens: TokenizedMessage,
        is_spam: bool,
        weight: float,
        identity: MessageIdentity,
        user_hash: int,
        is_pseudo_label: bool = False,
    ) -> None:
        """Learn one repetition of a message. Any `weight` above 1 changes only `class_weights`."""
        counts, undo_log, timestamp = self.counts, self.undo_log, self.undo_log.total_count
        if self._scored_tokens is tokens and self._scored_user_hash == user_hash:
            p_spam = self._scored_p_spam
        else:
            p_spam = self.predict_spam_probability(tokens, user_hash)
        self._scored_tokens = None
        counts.reserve_capacity((2 if user_hash else 1) * len(tokens.keys) + 1, timestamp)

        # The class weights as they were before the current run of labels.
        label_run = _extend_run(self.label_run, is_spam)
        run_length = abs(label_run)
        same_weight = self.class_weights[is_spam] - (run_length - 1)
        other_weight = self.class_weights[not is_spam]
        is_warmed_up = same_weight >= _WARMUP_LABELS and other_weight >= _WARMUP_LABELS
        # Loss weights balance each other only while the classes alternate, so a run that outgrows
        # its class is counted with a constant weight.
        is_bulk_import = run_length > same_weight and not is_pseudo_label
        should_calibrate = is_pseudo_label or (
            is_warmed_up
            and (same_weight / (same_weight + other_weight)) ** run_length > _MIN_RUN_PROBABILITY
        )
        # A user who labels a whole mailing list at once must not change other users' predictions.
        should_estimate_confidence = should_calibrate or (
            user_hash != NO_USER and not is_bulk_import and is_warmed_up
        )

        label_fields = (
            identity.key,
            user_hash,
            timestamp,
            self.label_run,
            weight,
            is_spam,
            identity.is_unique,
            is_pseudo_label,
        )
        context_fields = (
            p_spam,
            is_warmed_up,
            should_calibrate,
            should_estimate_confidence,
            is_bulk_import,
            self.confirmation_budget,
            counts.max_tokens - counts.size,
        )
        row = undo_log.allocate_row(identity.key, identity.is_unique)
        count_weight, new_key_count, self.confirmation_budget = apply_label(
            self._handle,
            counts.slots,
            tokens.keys,
            tokens.group_bounds,
            undo_log.records,
            row,
            # A NamedTuple's constructor runs Python code, which would slow short texts by 5%.
            tuple.__new__(LabelUpdate, label_fields),
            tuple.__new__(UpdateContext, context_fields),
        )
        counts.size += new_key_count
        if count_weight >= _MIN_TOP_TOKEN_COUNT_WEIGHT:
            self.top_tokens.add_candidates(tokens, counts.slots, self.arrays.totals, timestamp)
        self.class_weights[is_spam] += 0.0 if is_pseudo_label else weight
        self.label_run = label_run

        if undo_log.total_count % _CALIBRATION_HALF_LIFE_LABELS == 0:
            decay_posterior(self.arrays.mean, self.arrays.covariance)
            self.arrays.noise_counts[:] /= 2
        if undo_log.total_count % _COUNT_HALF_LIFE_LABELS == 0:
            counts.halve_counts()
            self.arrays.totals[:] /= 2

    def unlearn_record(self, tokens: TokenizedMessage, row: int) -> None:
        """Undo the update in `row` of the undo log, or the part of it that has not decayed."""
        record, now = self.undo_log.records[row], self.undo_log.total_count
        is_spam, learned_at = bool(record["is_spam"]), int(record["timestamp"])
        arrays, slots = self.arrays, self.counts.slots
        keys, group_bounds = tokens.keys, tokens.group_bounds
        self._scored_tokens = None

        scale = -_compute_decay(learned_at, now, _COUNT_HALF_LIFE_LABELS)
        count_weight = float(record["count_weight"])
        update_token_counts(
            slots, arrays.totals, keys, group_bounds, is_spam, count_weight, scale, now, 0
        )
        if step := float(record["user_step"]):
            user_hash = int(record["user_hash"])
            update_user_weights(slots, keys, group_bounds, user_hash, is_spam, step, scale, now, 0)
        self.top_tokens.remove_uncounted_tokens(slots)

        scale = -_compute_decay(learned_at, now, _CALIBRATION_HALF_LIFE_LABELS)
        inputs = record["inputs"].astype(float)
        precision, shift = scale * record["precision"], scale * record["shift"]
        update_posterior(arrays.mean, arrays.covariance, inputs, precision, shift)
        confidence, noise_weight = float(record["label_confidence"]), float(record["noise_weight"])
        update_noise_counts(arrays.noise_counts, is_spam, confidence, scale * noise_weight)

        budget = self.confirmation_budget - int(record["budget_change"])
        self.confirmation_budget = clip_confirmation_budget(budget)
        if not record["is_pseudo_label"]:
            class_weight = self.class_weights[is_spam] - float(record["weight"])
            self.class_weights[is_spam] = max(class_weight, 0.0)
        previous_run = int(record["previous_run"])
        if self.label_run == _extend_run(previous_run, is_spam):
            self.label_run = previous_run
        record["weight"] = 0.0

    def get_statistics(self) -> StateDict:
        """Return everything that has been learned, by its keys in a model file."""
        arrays = self.arrays
        return {
            "learned": list(self.class_weights),
            "run": self.label_run,
            "credit": self.confirmation_budget,
            "flips": arrays.noise_counts,
            "tokens": self.counts.get_state(),
            "totals": self._get_stored_totals(),
            "calibration": encode_posterior(STORED_INPUT_NAMES, arrays.mean, arrays.covariance),
            "receipts": self.undo_log.get_state(),
            "names": self.top_tokens.get_state(),
        }

    def restore_statistics(self, statistics: StateDict) -> None:
        """Load the result of `get_statistics` into a state that has learned nothing."""
        arrays = self.arrays
        ham_weight, spam_weight = statistics["learned"]
        self.class_weights = [float(ham_weight), float(spam_weight)]
        self.label_run = int(statistics["run"])
        self.confirmation_budget = int(statistics["credit"])
        restore_array(arrays.noise_counts, statistics["flips"])
        self.counts.restore_state(statistics["tokens"])
        restore_arrays(self._get_stored_totals(), statistics["totals"])
        restore_posterior(
            STORED_INPUT_NAMES, arrays.mean, arrays.covariance, statistics["calibration"]
        )
        self.undo_log.restore_state(statistics["receipts"])
        self.top_tokens.restore_state(statistics["names"])

    def _get_stored_totals(self) -> dict[str, FloatArray]:
        """Return views of the rows of `totals`, by their keys in a model file."""
        return dict(zip(STORED_GROUP_NAMES, self.arrays.totals, strict=True))


def _extend_run(label_run: int, is_spam: bool) -> int:
    """Return the signed length of the run of equal labels after one more label."""
    if is_spam:
        return label_run + 1 if label_run > 0 else 1
    return label_run - 1 if label_run < 0 else -1


def _compute_decay(start: int, end: int, half_life: int) -> float:
    """Return the factor by which the halvings between two timestamps have scaled an update."""
    return 0.5 ** (end // half_life - start // half_life)
