"""TLS and SASL settings. Rejects those that kafka-python would ignore, or retry indefinitely."""

import importlib.util
import os
import ssl
from collections.abc import Mapping
from typing import Any

from kafka.net.sasl import SASL_MECHANISMS
from kafka.net.sasl.oauth import AbstractTokenProvider

from .oauth import OAUTH_SETTINGS, OAuthTokenProvider

_PACKAGE_BY_MECHANISM = {"AWS_MSK_IAM": "botocore", "GSSAPI": None if os.name == "nt" else "gssapi"}


def build_security_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with the TLS context and the OAuth token provider that they describe."""
    protocol = settings.get("security_protocol", "PLAINTEXT")
    if protocol not in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"):
        raise ValueError("security_protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
    for name, value in settings.items():
        layer = name.partition("_")[0].upper()
        if layer not in ("SSL", "SASL") or not value:
            continue
        if layer not in protocol:
            raise ValueError(f"{name} is set, but security_protocol {protocol} has no {layer}")
        if name.endswith("file") and not os.path.isfile(value):
            raise FileNotFoundError(f"the file in the setting {name} does not exist")
    config = dict(settings)
    if "SSL" in protocol and not settings.get("ssl_context"):
        config["ssl_context"] = _create_tls_context(settings)
    if "SASL" in protocol:
        has_provider = isinstance(settings.get("sasl_oauth_token_provider"), AbstractTokenProvider)
        if settings.get("sasl_mechanism") == "OAUTHBEARER" and not has_provider:
            config["sasl_oauth_token_provider"] = OAuthTokenProvider(settings)
        _check_mechanism(config)
    return config


def _create_tls_context(settings: Mapping[str, Any]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = settings.get("ssl_check_hostname", True)
    try:
        if settings.get(name := "ssl_cafile"):
            context.load_verify_locations(settings[name])
        else:
            context.load_default_certs()
        if settings.get(name := "ssl_crlfile"):
            context.load_verify_locations(settings[name])
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if settings.get(name := "ssl_ciphers"):
            context.set_ciphers(settings[name])
        if certificate_path := settings.get("ssl_certfile"):
            name = "ssl_certfile, ssl_keyfile and ssl_password"
            password = settings.get("ssl_password") or ""  # with None, OpenSSL would prompt
            context.load_cert_chain(certificate_path, settings.get("ssl_keyfile"), password)
    except OSError as error:
        raise ValueError(f"cannot use {name}: {error}") from None
    return context


def _check_mechanism(settings: Mapping[str, Any]) -> None:
    mechanism = str(settings.get("sasl_mechanism"))
    if mechanism not in SASL_MECHANISMS:
        raise ValueError(
            f"security_protocol {settings['security_protocol']} requires a sasl_mechanism, "
            f"one of {', '.join(sorted(SASL_MECHANISMS))}"
        )
    if mechanism != "OAUTHBEARER":
        for name in settings.keys() & OAUTH_SETTINGS.keys():
            raise ValueError(f"{name} is set, but sasl_mechanism is not OAUTHBEARER")
    if mechanism.startswith(("PLAIN", "SCRAM")):
        for name in ("sasl_plain_username", "sasl_plain_password"):
            if not settings.get(name):
                raise ValueError(f"sasl_mechanism {mechanism} requires {name}")
    package = _PACKAGE_BY_MECHANISM.get(mechanism)
    if package and not importlib.util.find_spec(package):
        raise ValueError(f"sasl_mechanism {mechanism} requires a package: pip install {package}")
    if mechanism == "AWS_MSK_IAM" and settings["security_protocol"] != "SASL_SSL":
        raise ValueError("sasl_mechanism AWS_MSK_IAM requires security_protocol SASL_SSL")
