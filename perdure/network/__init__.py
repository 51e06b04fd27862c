"""Outgoing HTTP requests, through the proxies and certificates that are set up."""
