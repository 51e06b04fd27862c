"""Sends to and receives from chat services. An adapter's library is imported on first use."""
