"""A Schedule that Temporal lacks is now made again, so one that was deleted there is paused."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.execute(
        sa.text(
            "UPDATE schedules SET paused = COALESCE(paused, 'It was deleted in Temporal.'), "
            "revision = revision + 1, missing = false WHERE missing"
        )
    )
