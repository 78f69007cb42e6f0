"""The labels topic: its consumer, the digests that identify it, and migration to a mirror."""
