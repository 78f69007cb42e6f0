"""Generated messages for the spam filter's tests."""

import random

from streamgen import SpamFilter

COMMON_WORDS = "the a to you and of for is your this with we on it now"
CLASS_WORDS = {
    False: "meeting agenda lunch report draft review budget minutes thanks project",
    True: "winner prize casino pills cheap offer bonus claim million guaranteed",
}
SPAM = "claim your cheap casino bonus now winner and the guaranteed prize"
HAM = "thanks for the draft agenda we review the budget report on it"


def generate_texts(count, seed=0):
    """Return `count` pairs of a text and its label, about 40% of them spam."""
    rng = random.Random(seed)
    labels = [rng.random() < 0.4 for _ in range(count)]
    vocabularies = {y: f"{COMMON_WORDS} {words}".split() for y, words in CLASS_WORDS.items()}
    return [(" ".join(rng.choices(vocabularies[y], k=14)), y) for y in labels]


def train_filter(samples=None, **parameters):
    model = SpamFilter(**parameters)
    for x, y in generate_texts(200) if samples is None else samples:
        model.learn_one(x, y)
    return model


def compute_probe_scores(model):
    """Return the probability of spam of a fixed set of messages, to compare models by."""
    probes = [SPAM, HAM, "prize meeting", *(x for x, _ in generate_texts(10, seed=99))]
    return [model.predict_proba_one(x)[True] for x in probes]


def build_mail(body, *headers):
    body = body if isinstance(body, bytes) else body.encode()
    return "".join(f"{header}\n" for header in headers).encode() + b"\n" + body


def build_multipart(*parts, boundary=b"cut"):
    body = b"".join(b"--%s\n%s\n" % (boundary, part) for part in parts) + b"--%s--\n" % boundary
    return build_mail(body, f"Content-Type: multipart/mixed; boundary={boundary.decode()}")
