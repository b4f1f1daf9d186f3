"""Amounts, reviews, the random hold-out and shadow versions."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_CASE_COLUMNS = {
    "amount": sa.Double(),
    "threshold": sa.Double(),
    "review_threshold": sa.Double(),
    "holdout_weight": sa.Double(),
    "shadow_version": sa.Integer(),
    "shadow_score": sa.Double(),
    "shadow_probability": sa.Double(),
    "shadow_action": sa.SmallInteger(),
}


def upgrade() -> None:
    for name, kind in _CASE_COLUMNS.items():
        op.add_column("cases", sa.Column(name, kind, nullable=True))
    op.add_column("models", sa.Column("shadow_version", sa.Integer(), nullable=True))
    op.add_column("models", sa.Column("holdout_key", sa.Text(), nullable=False, server_default=""))
    set_key = sa.text("UPDATE models SET holdout_key = :key WHERE id = :id")
    for model_id in op.get_bind().scalars(sa.text("SELECT id FROM models")).all():
        op.execute(set_key.bindparams(key=secrets.token_hex(16), id=model_id))


def downgrade() -> None:
    op.drop_column("models", "holdout_key")
    op.drop_column("models", "shadow_version")
    for name in _CASE_COLUMNS:
        op.drop_column("cases", name)
