"""The first tables."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def required(**kinds: type[sa.types.TypeEngine]) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def optional(**kinds: type[sa.types.TypeEngine]) -> list[sa.Column]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def upgrade() -> None:
    state = op.create_table(
        "raysys_state",
        sa.Column("service", sa.Text, primary_key=True),
        *required(version=sa.BigInteger, removals=sa.BigInteger, kept_until=sa.Double),
        *optional(active=sa.Text, incoming=sa.Text, previous=sa.Text, configured=sa.Text, keeper=sa.Text),
    )
    op.bulk_insert(state, [{"service": uuid.uuid4().hex[:8], "version": 0, "removals": 0, "kept_until": 0}])
    op.create_table(
        "raysys_items",
        sa.Column("id", sa.Text, primary_key=True),
        *required(version=sa.BigInteger, revision=sa.BigInteger, posted=sa.Boolean, removed=sa.Boolean),
        *optional(text=sa.Text, attributes=sa.Text, expires_at=sa.Double),
    )
    op.create_table(
        "raysys_placements",
        sa.Column("item_id", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        *required(revision=sa.BigInteger),
        *optional(placed=sa.LargeBinary, embedding=sa.LargeBinary),
    )
    op.create_table(
        "raysys_events",
        sa.Column("number", SERIAL, primary_key=True),
        *required(event_id=sa.Text, user_id=sa.Text, item_id=sa.Text),
        *required(weight=sa.Double, timestamp=sa.Double, received=sa.Double),
        *optional(type=sa.Text, value=sa.Double),
    )
    op.create_table(
        "raysys_impressions",
        sa.Column("number", SERIAL, primary_key=True),
        *required(model=sa.Text, request_id=sa.Text, user_id=sa.Text, item_id=sa.Text),
        *required(rank=sa.Integer, cold=sa.Boolean, timestamp=sa.Double),
    )
    op.create_table(
        "raysys_removed_users", sa.Column("id", sa.Text, primary_key=True), *required(version=sa.BigInteger)
    )
    op.create_index("raysys_items_by_version", "raysys_items", ["version"])
    op.create_index("raysys_items_by_expiry", "raysys_items", ["removed", "expires_at"])
    op.create_index("raysys_events_by_id", "raysys_events", ["event_id"], unique=True)
    op.create_index("raysys_events_by_user", "raysys_events", ["user_id", "number"])
    op.create_index("raysys_events_by_item", "raysys_events", ["item_id", "number"])
    op.create_index("raysys_impressions_by_pair", "raysys_impressions", ["user_id", "item_id"])
    op.create_index("raysys_removed_users_by_version", "raysys_removed_users", ["version"])
