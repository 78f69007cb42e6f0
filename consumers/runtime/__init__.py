"""What all services share: checkpoints, model backends, metrics, health and retries."""
