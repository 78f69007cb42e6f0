"""The command `streamgen publish`."""

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import click

from ..kafka_options import cluster_options, show_client_warnings
from ..options import file_options, require_files
lazy from ...io.files.sources import Sources
lazy from ...io.records import normalize_name
lazy from ...io.serialization import encode_record
lazy from ...kafka.client import read_settings
lazy from ...kafka.publisher import publish
lazy from ...pipeline.fields import USER_FIELD, Fields
lazy from ..file_stream import FileStream


@click.command("publish")
@file_options
@click.option("--topic", required=True, help="The topic to write to.")
@cluster_options
@click.option("--id-field", default="id", show_default=True, metavar="NAME")
@click.option("--label-field", default="label", show_default=True, metavar="NAME")
@click.option("--user", metavar="NAME", help="The user of records that have no user field.")
def command(
    sources: Sources,
    topic: str,
    bootstrap_servers: str | None,
    kafka_config: str | None,
    create_topics: bool,
    id_field: str,
    label_field: str,
    user: str | None,
) -> None:
    """Send the records of files to a Kafka topic, as JSON. Files are validated first."""
    require_files(sources)
    show_client_warnings(logging.StreamHandler())
    fields = Fields(id_field, label_field)
    # Repeating a run that failed halfway would duplicate labels, so read the files once first.
    if sources.can_be_reread():
        deque(FileStream(replace(sources), fields).iter_batches("checking", None), maxlen=0)
    published_count = publish(
        _encode_records(FileStream(sources, fields), fields, user),
        bootstrap_servers=bootstrap_servers,
        topic=topic,
        settings=read_settings(kafka_config),
        create_topic=create_topics,
        fields=fields,
    )
    print(f"published {published_count:,} records to {topic}")


def _encode_records(
    file_stream: FileStream, fields: Fields, default_user: str | None
) -> Iterator[bytes]:
    string_fields = fields.string_fields
    for batch in file_stream.iter_batches("publishing", None):
        for record in batch.rows.to_records():
            if default_user and USER_FIELD not in map(normalize_name, record):
                record = {**record, USER_FIELD: default_user}
            yield encode_record(record, string_fields)
