"""When an item was published, and the version at which an event was stored."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("raysys_items", sa.Column("published_at", sa.Double))
    # Replicas cannot follow events by their numbers, which SQLite gives out again after an erasure.
    op.add_column("raysys_events", sa.Column("version", sa.BigInteger, nullable=False, server_default="1"))
    op.create_index("raysys_events_by_version", "raysys_events", ["version"])
