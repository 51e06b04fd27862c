"""Decides whether a call may happen: authority, grants, approvals, budgets and provenance."""
