"""Events by time, items that were brought back, and the moments from which retention periods count."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("raysys_items", sa.Column("restored", sa.Boolean, nullable=False, server_default=sa.false()))
    # What was stored before there were retention periods gets a whole one from now.
    for name in ("swapped_at", "retention_from"):
        op.add_column("raysys_state", sa.Column(name, sa.Double))
        op.execute(sa.table("raysys_state", sa.column(name)).update().values({name: time.time()}))
    for own in ("user", "item"):
        op.drop_index(f"raysys_events_by_{own}", "raysys_events")
        op.create_index(f"raysys_events_by_{own}", "raysys_events", [f"{own}_id", "timestamp", "number"])
