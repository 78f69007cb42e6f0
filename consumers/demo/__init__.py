"""The demo: a worker that learns a sample stream on a temporary local broker."""
