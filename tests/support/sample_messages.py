"""Generated mail, and a filter trained on it, for the spamd tests."""

from tests.spam import generated


def make_message(text, message_id):
    """Return a raw message with the body `text` and a Message-ID built from `message_id`."""
    headers = "From: ann@example.com", f"Message-ID: <{message_id}@example.com>", "Subject: hello"
    return generated.build_mail(f"{text}\n", *headers)


def generate_messages(count, seed=0):
    """Return `count` pairs of (raw message, is_spam), each with a unique Message-ID."""
    return [
        (make_message(text, f"{seed}.{index}"), is_spam)
        for index, (text, is_spam) in enumerate(generated.generate_texts(count, seed))
    ]


def train_filter():
    return generated.train_filter(generate_messages(300))


SPAM = make_message(generated.SPAM, "spam")
HAM = make_message(generated.HAM, "ham")
