"""Listing and testing models."""
