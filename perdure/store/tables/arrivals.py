"""The table of incoming webhook deliveries."""

from sqlmodel import SQLModel

from perdure.core.ids import RunId
from perdure.store.tables.columns import id_column


class WebhookDeliveryRow(SQLModel, table=True):
    """The webhook delivery that triggered a run."""

    __tablename__ = "arrivals"

    run_id: RunId = id_column(primary_key=True, foreign_key="runs.id")
    delivery: str | None = None
    """The sender's id for the delivery. None for a payload that was given by hand."""
    event: str | None = None
    payload: str
