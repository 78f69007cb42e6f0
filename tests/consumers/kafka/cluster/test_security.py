"""TLS, SASL and access control lists on the brokers' own listeners."""

import contextlib
import functools
import logging
import uuid
from typing import NamedTuple

import pytest
from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
)

from streamgen.consumers.kafka import WorkerError, publish
from streamgen.consumers.kafka.client import read_settings
from tests.consumers.kafka.helpers import (
    generate_readings,
    get_worker_error,
    run_until,
    wait_for_failure,
    wait_for_status,
    wait_until_unready,
)
from tests.support.apache_kafka import PASSWORD, USER
from tests.support.identity_provider import IdentityProvider, create_token
from tests.support.waiting import wait_until


class Permission(NamedTuple):
    operation: ACLOperation
    resource_name: str
    resource_type: ResourceType = ResourceType.TOPIC

    @property
    def pattern(self):
        return ResourcePattern(self.resource_type, self.resource_name)


@pytest.fixture
def permissions(stream):
    """The permissions that the manual lists for a worker."""
    return {
        "read input": Permission(ACLOperation.READ, stream.topics.input),
        "read labels": Permission(ACLOperation.READ, stream.topics.labels),
        "read group": Permission(ACLOperation.READ, stream.group, ResourceType.GROUP),
        "write output": Permission(ACLOperation.WRITE, stream.topics.output),
        "write dead letters": Permission(ACLOperation.WRITE, stream.topics.dead_letter),
    }


@pytest.fixture
def backlog(stream):
    """Five labels, five valid inputs and one invalid input."""
    stream.publish_records(stream.topics.labels, generate_readings(5))
    stream.publish_records(stream.topics.input, [*generate_readings(5), b"{broken"])


def grant_permissions(stream, *permissions):
    def has_acl(admin, permission):
        acl_filter = ACLFilter(
            None, None, ACLOperation.ANY, ACLPermissionType.ANY, permission.pattern
        )
        return admin.describe_acls(acl_filter)[0]

    acls = [
        ACL(f"User:{USER}", "*", permission.operation, ACLPermissionType.ALLOW, permission.pattern)
        for permission in permissions
    ]
    with stream.create_admin() as admin:
        assert not admin.create_acls(acls)["failed"]
        for permission in permissions * 5:  # each request goes to a random broker
            wait_until(functools.partial(has_acl, admin, permission))


def build_connection_options(cluster, mechanism, **overrides):
    """Return `bootstrap_servers` and `settings` for the listener that supports `mechanism`."""
    authority = cluster.certificate_authority
    tls = {"security_protocol": "SSL", "ssl_cafile": authority.certificate_path}
    sasl = {**tls, "security_protocol": "SASL_SSL"}
    credentials = {"sasl_plain_username": USER, "sasl_plain_password": PASSWORD}
    listener, settings = {
        "TLS": ("TLS", tls),
        "mutual TLS": ("MTLS", {**tls, "ssl_certfile": authority.issue_certificate(USER)}),
        "SCRAM": ("SASL", {**sasl, "sasl_mechanism": "SCRAM-SHA-512", **credentials}),
        "OAUTHBEARER": ("SASL", {**sasl, "sasl_mechanism": "OAUTHBEARER"}),
    }[mechanism]
    return {
        "bootstrap_servers": cluster.get_bootstrap_servers(listener),
        "settings": settings | overrides,
    }


@pytest.mark.parametrize("mechanism", ["TLS", "mutual TLS", "SCRAM"])
def test_documented_permissions_are_sufficient(
    cluster, stream, worker, path, permissions, backlog, mechanism, caplog
):
    caplog.set_level(logging.DEBUG)
    grant_permissions(stream, *permissions.values())
    options = build_connection_options(cluster, mechanism)
    run_until(worker(**options), learned=5, scored=5, dead_letters=1, ready=True)
    assert stream.sum_committed_offsets() == 6
    with stream.create_admin() as admin:
        assert admin.describe_groups([stream.group])[stream.group]["members"] == []
    assert PASSWORD not in caplog.text
    assert PASSWORD.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    "missing", ["read input", "read labels", "read group", "write output", "write dead letters"]
)
def test_missing_permission_stops_worker_and_names_resource(
    cluster, stream, worker, permissions, backlog, missing
):
    resource_name = permissions.pop(missing).resource_name
    grant_permissions(stream, *permissions.values())
    message = get_worker_error(worker(**build_connection_options(cluster, "SCRAM")))
    assert resource_name in message
    assert "needs Read on its group" in message


@pytest.mark.parametrize("role", ["input", "labels"])
def test_describe_without_read_permission_stops_worker(
    cluster, stream, worker, permissions, backlog, role
):
    describe = permissions.pop(f"read {role}")._replace(operation=ACLOperation.DESCRIBE)
    grant_permissions(stream, *permissions.values(), describe)
    options = build_connection_options(cluster, "SCRAM")
    with pytest.raises(WorkerError, match="needs Read"), worker(**options) as running:
        wait_for_failure(running)


def test_worker_waits_for_write_permission(cluster, stream, worker, permissions, backlog):
    write = permissions.pop("write output")
    describe = write._replace(operation=ACLOperation.DESCRIBE)
    grant_permissions(stream, *permissions.values(), describe)
    with worker(**build_connection_options(cluster, "SCRAM")) as running:
        wait_until_unready(running, "TopicAuthorizationFailed")
        grant_permissions(stream, write)
        wait_for_status(running, scored=5, ready=True)


def test_publish_requires_only_write_permission(cluster, stream):
    topic, options = stream.topics.labels, build_connection_options(cluster, "SCRAM")
    with pytest.raises(OSError, match="publish needs Write"):
        publish(generate_readings(3), topic=topic, **options)
    grant_permissions(stream, Permission(ACLOperation.WRITE, topic))
    assert publish(generate_readings(3), topic=topic, **options) == 3
    assert len(stream.read_messages(topic)) == 3


@pytest.mark.parametrize(
    ("mechanism", "invalid_settings", "cause"),
    [
        ("TLS", {"ssl_cafile": None}, "CERTIFICATE_VERIFY_FAILED"),
        ("SCRAM", {"sasl_plain_password": "wrong"}, "invalid credentials"),
        ("SCRAM", {"sasl_mechanism": "SCRAM-SHA-256"}, "UnsupportedSaslMechanism"),
        ("mutual TLS", {"ssl_certfile": None}, "CERTIFICATE"),
    ],
)
def test_rejected_credentials_stop_worker_with_cause(
    cluster, worker, mechanism, invalid_settings, cause
):
    options = build_connection_options(cluster, mechanism, **invalid_settings)
    assert cause in get_worker_error(worker(**options))


def test_oauthbearer_works_from_config_file_and_waits_for_provider(
    cluster, stream, worker, permissions, backlog, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    grant_permissions(stream, *permissions.values())
    secret, config_path = uuid.uuid4().hex, tmp_path / "kafka.toml"
    with IdentityProvider(USER, secret) as provider, contextlib.ExitStack() as stack:
        options = build_connection_options(cluster, "OAUTHBEARER", **provider.settings)
        lines = [f'{name} = "{value}"' for name, value in options["settings"].items()]
        config_path.write_text("\n".join(lines))
        options["settings"] = read_settings(config_path) | {"bootstrap_timeout_ms": 2000}

        provider.is_available = False
        running = stack.enter_context(worker(**options))
        wait_until_unready(running, "the token endpoint returned HTTP 503")
        provider.is_available = True
        wait_for_status(running, learned=5, scored=5, ready=True)
        stack.close()

        options["settings"]["sasl_oauth_client_secret"] = "wrong"
        assert "check sasl_oauth_client_id" in get_worker_error(worker(**options))
    (token,) = provider.issued_tokens
    assert token not in caplog.text
    assert secret not in caplog.text


def test_oauthbearer_reads_token_from_file(cluster, stream, worker, permissions, backlog, tmp_path):
    grant_permissions(stream, *permissions.values())
    token_path = tmp_path / "token"
    token_path.write_text(f"{create_token(USER)}\n")
    options = build_connection_options(
        cluster, "OAUTHBEARER", sasl_oauth_token_file=str(token_path)
    )
    run_until(worker(**options), scored=5)
