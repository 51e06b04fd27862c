"""Checks a contract against the tools, models, secrets and targets that exist here."""
