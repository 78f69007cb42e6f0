"""Recovery advice for Kafka errors that a retry cannot fix."""

from kafka import errors


def describe_kafka_error(error: Exception) -> str:
    """Return the message for a non-retriable `error`, with recovery advice if there is any."""
    if isinstance(error, errors.FencedInstanceIdError):
        return (
            "another worker has joined the group under the same name; give each its own "
            "group_instance_id in the Kafka settings"
        )
    if isinstance(error, errors.AuthorizationError):
        return (
            f"{error}. A worker needs Read on its group and on the input and labels topics, and "
            "Write on the other two; --feedback needs Read on its topic, the output topic and the "
            "group GROUP.feedback, and Write on the labels topic; publish needs Write; "
            "--create-topics needs Create"
        )
    return str(error)
