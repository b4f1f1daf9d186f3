"""The other classes of a model that sets one of many against the rest."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("models", sa.Column("rest_classes", sa.Text(), nullable=False, server_default="[]"))


def downgrade() -> None:
    op.drop_column("models", "rest_classes")
