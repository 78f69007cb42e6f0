import unicodedata

import pytest

from streamgen.spam.message import normalize_message
from tests.spam.generated import HAM, build_mail, train_filter
from tests.spam.obfuscations import OBFUSCATIONS

TEXT = "Call now, a copy of the cheap offer is yours for 20 pounds!"


def extract_body(x):
    message = normalize_message(x)
    return message.text[message.body_start : message.markup_start].decode()


@pytest.mark.parametrize("name", OBFUSCATIONS)
@pytest.mark.parametrize("make_sample", [str, lambda text: {"text": text}, build_mail])
def test_obfuscation_is_normalized_and_tagged(name, make_sample):
    obfuscated = make_sample(OBFUSCATIONS[name](TEXT))
    assert extract_body(obfuscated) == TEXT + "\n"
    is_legitimate = name in ("No-break spaces", "Decomposed (NFD)")
    assert (b"disguise" in normalize_message(obfuscated).text) != is_legitimate


@pytest.mark.parametrize(
    "text",
    [
        "Très éprouvé, il a préféré rêver à l'été",
        "Tiếng Việt rất đẹp và dễ học",
        "Ẹ̀kọ́ Yorùbá",
        "А у нас сор, и мой iPhone о нём знает",
        "Ο ήλιος και το TNFα",
        "क्\u200dष हिन्दी में लिखा",
        "می\u200cخواهم",
        "ＮＨＫのニュースです、電話は０３番！がんばって",
        "안녕하세요",
        "👩\u200d👧 ❤\ufe0f 1\ufe0f\u20e3 ½ m² ™",
    ],
)
def test_legitimate_text_is_unchanged_and_nfd_is_composed(text):
    expected = (text + "\n").encode()
    assert (
        normalize_message(text).text
        == normalize_message(unicodedata.normalize("NFD", text)).text
        == expected
    )


def test_obfuscation_is_normalized_in_mixed_script_and_long_text():
    assert extract_body("Привет, дорогие друзья: саsinо") == "Привет, дорогие друзья: casino\n"
    assert extract_body("这是一封普通的邮件 ｃａｓｉｎｏ") == "这是一封普通的邮件 casino\n"
    assert extract_body("é" * 2**20 + " ｃａｓｉｎｏ").endswith("é casino\n")


def test_obfuscation_tag_is_learned_as_feature():
    to_full_width = OBFUSCATIONS["Full-width"]
    model = train_filter([(to_full_width(HAM), True), (HAM, False)] * 30)
    assert (
        model.predict_proba_one(to_full_width(HAM))[True] > 0.5 > model.predict_proba_one(HAM)[True]
    )
