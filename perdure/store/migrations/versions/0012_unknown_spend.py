"""Spend that is not known is kept apart, and an attempt records how it failed."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_OF_THE_RUN = "FROM attempts WHERE attempts.run_id = runs.id AND attempts.usage_unknown"
_OF_THE_BATCH = (
    "FROM batch_trials JOIN runs ON runs.id = batch_trials.run_id"
    " WHERE batch_trials.batch_id = batches.id AND batch_trials.is_over"
)


def upgrade() -> None:
    for table, name in [
        ("runs", "unknown_tokens"),
        ("runs", "unknown_micro_usd"),
        ("batches", "unknown_tokens"),
        ("batches", "unknown_micro_usd"),
        ("threads", "seen_unknown_tokens"),
    ]:
        op.add_column(table, sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    for table, name in [
        ("attempts", "usage_unknown"),
        ("attempts", "refused"),
        ("versions", "retries_stated"),
    ]:
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("attempts", sa.Column("flaw", sa.String))
    op.add_column("attempts", sa.Column("retry_delay", sa.Float))
    _move_unknown_charges()


def _move_unknown_charges() -> None:
    """Until now, an attempt that was charged and had no reply was charged by a guess."""
    op.execute(
        "UPDATE attempts SET usage_unknown = true WHERE charged AND NOT answered"
        " AND input_tokens + output_tokens > 0 AND purpose <> 'deleted'"
    )
    read, written, cost = (
        f"(SELECT sum(attempts.{name}) {_OF_THE_RUN})"
        for name in ("input_tokens", "output_tokens", "micro_usd")
    )
    op.execute(
        f"UPDATE runs SET unknown_tokens = {read} + {written}, unknown_micro_usd = {cost},"
        f" input_tokens = input_tokens - {read}, output_tokens = output_tokens - {written},"
        f" micro_usd = micro_usd - {cost} WHERE EXISTS (SELECT 1 {_OF_THE_RUN})"
    )
    tokens, cost = (
        f"(SELECT coalesce(sum(runs.{name}), 0) {_OF_THE_BATCH})"
        for name in ("unknown_tokens", "unknown_micro_usd")
    )
    op.execute(
        f"UPDATE batches SET unknown_tokens = {tokens}, unknown_micro_usd = {cost},"
        f" tokens = tokens - {tokens}, micro_usd = micro_usd - {cost}"
    )
