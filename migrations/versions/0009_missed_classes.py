"""An index of the cases whose top class was wrong, by which health finds labels of an unknown class."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    missed = sa.text("label = 0 AND label_class IS NOT NULL")
    columns = ["model_id", "label_class", "predicted_at"]
    op.create_index("cases_by_missed_class", "cases", columns, sqlite_where=missed, postgresql_where=missed)


def downgrade() -> None:
    op.drop_index("cases_by_missed_class", "cases")
