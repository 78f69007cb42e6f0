import math

import pytest

from tests.spam.generated import CLASS_WORDS, HAM, SPAM, build_mail, generate_texts, train_filter


@pytest.mark.parametrize(
    "x", [SPAM, "", " ", build_mail("<b>prize</b> 奖品", "Content-Type: text/html")]
)
def test_contributions_sum_to_log_odds(x):
    model = train_filter([*generate_texts(100), (x, True)])
    p_spam = model.predict_proba_one(x)[True]
    log_odds = math.log(p_spam / (1 - p_spam))
    assert model.explain_one(x).log_odds == pytest.approx(log_odds, abs=1e-5)
    assert model.explain_one(x, label=False).log_odds == pytest.approx(-log_odds, abs=1e-5)


def test_explanation_names_words_headers_and_links():
    def build_html_mail(text, is_spam):
        host = "bad.example" if is_spam else "good.example"
        document = f'<a href="http://{host}/">{text.upper()}</a>'
        return build_mail(document, f"From: ann@{host}", "Content-Type: text/html")

    model = train_filter([(build_html_mail(x, y), y) for x, y in generate_texts(100)])
    explanation = model.explain_one(build_html_mail("the casino agenda", True))
    assert (
        min(
            explanation["casino"],
            explanation["from: bad.example"],
            explanation["html: bad.example"],
        )
        > 0
    )
    assert explanation["agenda"] < 0


def test_telling_features_returns_sorted_class_words():
    top_features = train_filter().telling_features(5)
    for label in (False, True):
        names, ratios = zip(*top_features[label], strict=True)
        assert len(names) == 5
        assert set(names) <= set(CLASS_WORDS[label].split())
        assert list(ratios) == sorted(ratios, reverse=True)


def test_truncated_explanation_keeps_largest_terms_and_sum():
    model, message = train_filter(), f"{SPAM} {HAM}"
    full, truncated = model.explain_one(message), model.explain_one(message, words=3)
    words = [name for name in truncated if not name.startswith("(")]
    assert words == [name for name in full if not name.startswith("(")][:3]
    assert [truncated[word] for word in words] == [full[word] for word in words]
    assert (truncated.log_odds, truncated.parts) == (pytest.approx(full.log_odds), full.parts)
