"""Reuses runs as examples to train on, scripts to replay, rollouts and forks."""
