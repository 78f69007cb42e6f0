import sys

import pytest

from streamgen.consumers.kafka.client import ClientFactory, read_settings

PLAIN_LOGIN = {
    "sasl_mechanism": "PLAIN",
    "sasl_plain_username": "me",
    "sasl_plain_password": "hunter2",
}
SASL_SSL = {"security_protocol": "SASL_SSL"}
OAUTH = {**SASL_SSL, "sasl_mechanism": "OAUTHBEARER"}


def test_environment_overrides_file_and_keeps_string_settings(tmp_path, monkeypatch):
    config_path = tmp_path / "kafka.toml"
    config_path.write_text('client_id = "a"\nlinger_ms = 1\nbatch_size = 10')
    for name, text in {
        "LINGER_MS": "5",
        "SASL_PLAIN_PASSWORD": "0123",
        "SSL_CHECK_HOSTNAME": "False",
        "SEND_BUFFER_BYTES": "64",
    }.items():
        monkeypatch.setenv(f"STREAMGEN_KAFKA_{name}", text)
    assert read_settings(config_path) == {
        "client_id": "a",
        "linger_ms": 5,
        "batch_size": 10,
        "sasl_plain_password": "0123",
        "ssl_check_hostname": False,
        "send_buffer_bytes": 64,
    }


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"sasl_plain_pasword": "hunter2"}, "did you mean sasl_plain_password"),
        ({"enable_auto_commit": True}, "sets enable_auto_commit itself"),
        ({"acks": 1}, "sets acks itself"),
        ({"isolation_level": "read_uncommitted"}, "sets isolation_level itself"),
        ({"group_id": "hunter2"}, "sets group_id itself"),
        ({"linger_ms": "hunter2"}, "must be a number"),
        ({"sasl_plain_password": 1234}, "must be a string"),
        ({"auto_offset_reset": "hunter2"}, "earliest or latest"),
        ({"security_protocol": "ssl"}, "must be PLAINTEXT, SSL"),
        ({"security_protocol": "SASL_SSL"}, "requires a sasl_mechanism"),
        ({**SASL_SSL, **PLAIN_LOGIN, "sasl_mechanism": "SCRAM_SHA_512"}, "one of .*SCRAM-SHA-512"),
        ({**SASL_SSL, **PLAIN_LOGIN, "sasl_plain_username": ""}, "requires sasl_plain_username"),
        ({**SASL_SSL, **PLAIN_LOGIN, "sasl_oauth_scope": "hunter2"}, "is not OAUTHBEARER"),
        ({**OAUTH, "sasl_oauth_token_provider": "hunter2"}, "requires either sasl_oauth_token_"),
        ({**OAUTH, "sasl_oauth_token_endpoint_url": "http://hunter2.invalid"}, "must be https"),
        ({**OAUTH, "sasl_oauth_token_endpoint_url": "https://hunter2.invalid"}, "client_secret"),
        ({**OAUTH, "sasl_oauth_extensions": "hunter2"}, "must be a table"),
        ({"security_protocol": "SSL", "ssl_certfile": __file__}, "cannot use ssl_certfile"),
        ({"ssl_password": "hunter2"}, "PLAINTEXT has no SSL"),
        (PLAIN_LOGIN, "PLAINTEXT has no SASL"),
        ({"security_protocol": "SSL", "ssl_cafile": "hunter2"}, "does not exist"),
    ],
)
def test_invalid_settings_are_rejected_without_quoting_values(settings, expected_message):
    with pytest.raises((ValueError, OSError), match=expected_message) as exc_info:
        ClientFactory("127.0.0.1:9092", settings)
    assert "hunter2" not in str(exc_info.value)


def test_invalid_toml_error_names_file_without_quoting_content(tmp_path):
    config_path = tmp_path / "kafka.toml"
    config_path.write_text("sasl_plain_password = hunter2")
    with pytest.raises(ValueError, match=r"kafka\.toml is not valid TOML.*line 1") as exc_info:
        read_settings(config_path)
    assert "hunter2" not in str(exc_info.value)


def test_mechanism_with_missing_package_is_rejected(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(ValueError, match="pip install botocore"):
        ClientFactory("127.0.0.1:9092", {**SASL_SSL, "sasl_mechanism": "AWS_MSK_IAM"})
