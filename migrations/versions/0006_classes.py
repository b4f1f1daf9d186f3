"""Models of many classes, and when a prediction was received."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

CASE_COLUMNS = {
    "top_class": sa.SmallInteger(),
    "label_class": sa.SmallInteger(),
    "scores": sa.LargeBinary(),
    "probabilities": sa.LargeBinary(),
    "shadow_top_class": sa.SmallInteger(),
    "shadow_scores": sa.LargeBinary(),
    "shadow_probabilities": sa.LargeBinary(),
    "received_at": sa.BigInteger(),
}


def upgrade() -> None:
    op.add_column("models", sa.Column("class_names", sa.Text(), nullable=False, server_default="[]"))
    for name, kind in CASE_COLUMNS.items():
        op.add_column("cases", sa.Column(name, kind))


def downgrade() -> None:
    for name in CASE_COLUMNS:
        op.drop_column("cases", name)
    op.drop_column("models", "class_names")
