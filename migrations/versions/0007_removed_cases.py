"""What stays of cases that are removed for their age, and a way to find outcomes that are still pending."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("models", sa.Column("removed_until", sa.BigInteger()))
    op.create_table(
        "removed_ids",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("model_id", "digest"),
        sqlite_with_rowid=False,
    )
    pending = sa.text("predicted_at IS NULL")
    op.create_index(
        "pending_cases", "cases", ["model_id", "seq"], sqlite_where=pending, postgresql_where=pending
    )


def downgrade() -> None:
    op.drop_index("pending_cases", "cases")
    op.drop_table("removed_ids")
    op.drop_column("models", "removed_until")
