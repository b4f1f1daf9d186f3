"""Stored results, the counts of changes that tell whether they hold, and staged outcomes."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def _of_model() -> tuple[sa.Column[int], sa.ForeignKeyConstraint]:
    return (
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], ondelete="CASCADE"),
    )


def upgrade() -> None:
    op.create_table(
        "change_counts",
        *_of_model(),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("changes", sa.BigInteger(), nullable=False),
        sa.Column("erasures", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("model_id", "shard"),
    )
    op.create_table(
        "results",
        *_of_model(),
        sa.Column("changes", sa.BigInteger(), nullable=False),
        sa.Column("judged_at", sa.BigInteger(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("model_id"),
    )
    op.create_table(
        "staged_outcomes",
        *_of_model(),
        sa.Column("received_at", sa.BigInteger(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("observations", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("model_id", "received_at", "step"),
    )


def downgrade() -> None:
    for table in ("staged_outcomes", "results", "change_counts"):
        op.drop_table(table)
