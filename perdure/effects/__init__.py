"""The effect ledger, with approvals, delivery and compensation."""
