import time

import pytest
from kafka import errors

from streamgen.consumers.kafka.client.oauth import OAuthTokenProvider
from tests.support.identity_provider import IdentityProvider


def test_token_is_refreshed_before_expiry_and_reused_during_outage(monkeypatch):
    def get_token(time_seconds):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: time_seconds)
            return token_provider.token()

    with IdentityProvider("me", "p:ä ss+", lifetime_seconds=100) as identity_provider:
        token_provider = OAuthTokenProvider(identity_provider.settings)
        assert get_token(0) == get_token(79) != get_token(81)
        identity_provider.is_available = False
        assert get_token(180) == identity_provider.issued_tokens[1]
        with pytest.raises(errors.KafkaConnectionError, match="returned HTTP 503"):
            get_token(182)


def test_token_file_is_reread_for_each_login(tmp_path):
    token_path = tmp_path / "token"
    token_provider = OAuthTokenProvider({"sasl_oauth_token_file": str(token_path)})
    for token in ("first", "second"):
        token_path.write_text(f"{token}\n")
        assert token_provider.token() == token
