"""The home folder's settings: `config.yaml`, `.env` and the environment."""
