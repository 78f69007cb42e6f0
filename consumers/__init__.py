"""The programs that feed streams to models: the command line, the Kafka worker and spamd."""
