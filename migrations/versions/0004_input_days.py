"""Daily summaries of the inputs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "input_days",
        sa.Column("model_id", sa.Integer(), nullable=False),
        sa.Column("scores_of", sa.Integer(), nullable=False),
        sa.Column("day", sa.BigInteger(), nullable=False),
        sa.Column("cases", sa.BigInteger(), nullable=False),
        sa.Column("with_features", sa.Integer(), nullable=False),
        sa.Column("sightings", sa.Text(), nullable=False),
        sa.Column("summaries", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", "scores_of", "day"),
    )


def downgrade() -> None:
    op.drop_table("input_days")
