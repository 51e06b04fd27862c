"""The larger sections of `config.yaml`."""
