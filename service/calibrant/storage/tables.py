"""The schema as the newest migration leaves it. Times are integer microseconds; JSON is kept as text."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)

metadata = MetaData()

# The shard of `rollups` and `feed_days` that holds the sums of cases that were removed for their age.
REMOVED_SHARD = -1

# SQLite numbers rows by itself only in a column whose type is spelt INTEGER.
_Serial = BigInteger().with_variant(Integer(), "sqlite")
# Compared byte by byte, as SQLite does, whatever the cluster's locale.
_ExactText = Text().with_variant(Text(collation="C"), "postgresql")


def _of_model(*, key: bool) -> Column[int]:
    return Column(
        "model_id", Integer, ForeignKey("models.id", ondelete="CASCADE"), primary_key=key, nullable=False
    )


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("positive_class", Text, nullable=False),
    Column("negative_class", Text, nullable=False),
    Column("policy", Text, nullable=False),
    Column("activations", Text, nullable=False),
    Column("latest_version", Integer, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("last_segment", Integer, nullable=False, server_default="0"),  # no number is given out twice
    Column("shadow_version", Integer),
    Column("holdout_key", Text, nullable=False, server_default=""),
    Column("class_names", Text, nullable=False, server_default="[]"),
    Column("rest_classes", Text, nullable=False, server_default="[]"),  # negatives, by name
    Column("removed_until", BigInteger),
    sqlite_autoincrement=True,
)

# No row before the first model exists, and one ever after. It has no model once the default is deleted.
default_model = Table(
    "default_model",
    metadata,
    Column("slot", Integer, primary_key=True, autoincrement=False),
    Column("model_id", Integer, ForeignKey("models.id", ondelete="SET NULL")),
)

versions = Table(
    "versions",
    metadata,
    _of_model(key=True),
    Column("number", Integer, primary_key=True),
    Column("threshold", Double, nullable=False),
    Column("scores_of", Integer, nullable=False),
    Column("probabilities_of", Integer, nullable=False),
    Column("origin", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("document", Text, nullable=False),
)

estimators = Table(
    "estimators",
    metadata,
    _of_model(key=True),
    Column("digest", Text, primary_key=True),
    Column("skops", LargeBinary, nullable=False),
)

# Apart from `estimators`, because one file can be registered with different features.
estimator_arrays = Table(
    "estimator_arrays",
    metadata,
    _of_model(key=True),
    Column("key", Text, primary_key=True),  # EstimatorSpec.arrays_key
    Column("arrays", LargeBinary, nullable=False),
)

audit_trail = Table(
    "audit_trail",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _of_model(key=False),
    Column("at", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("version", Integer),
    Column("reason", Text),
    Column("details", Text, nullable=False),
)

# One row for each (model, id), made by whichever of the prediction and its outcome comes first.
# It has no foreign key, which would cost PostgreSQL a look-up a row; every write also touches rollups or
# feed_days, whose keys refuse a deleted model.
cases = Table(
    "cases",
    metadata,
    Column("seq", _Serial, primary_key=True),
    Column("model_id", Integer, nullable=False),
    Column("id", _ExactText, nullable=False),
    Column("version", Integer),
    Column("predicted_at", BigInteger),
    Column("score", Double),
    Column("probability", Double),
    Column("decision", SmallInteger),  # the rule's, so 1 for a held-out case too
    Column("segment_ids", Text),  # the monitored ones, as ",3,17,"
    Column("label", SmallInteger),
    Column("treated", SmallInteger),
    Column("observed_at", BigInteger),
    Column("first_labelled_at", BigInteger),
    Column("reports", Text),
    Column("digest", BigInteger),  # of the input, to tell a retry from a conflict once features are gone
    Column("segments", Text),
    Column("features", Text),
    Column("amount", Double),
    Column("threshold", Double),  # null where it is the version's
    Column("review_threshold", Double),
    Column("holdout_weight", Double),  # of a case flagged under a hold-out: 1 / share if held out, else 0
    Column("shadow_version", Integer),
    Column("shadow_score", Double),
    Column("shadow_probability", Double),
    Column("shadow_action", SmallInteger),
    # With many classes, `score` and `probability` are the top class's, and `label` says that it was right.
    Column("top_class", SmallInteger),  # an index into the model's class names
    Column("label_class", SmallInteger),  # -1 for a class that the model does not have
    Column("scores", LargeBinary),  # see storage/vectors.py
    Column("probabilities", LargeBinary),
    Column("shadow_top_class", SmallInteger),
    Column("shadow_scores", LargeBinary),
    Column("shadow_probabilities", LargeBinary),
    Column("received_at", BigInteger),  # of the prediction; null where that is `predicted_at`
    # No index can serve another's query, so stale statistics cannot lead a planner to scan a whole model.
    Index("cases_by_id", "id", "model_id", unique=True),
    _partial_index("cases_by_time", "model_id", "predicted_at", "seq", where="predicted_at IS NOT NULL"),
    _partial_index("labelled_cases_by_time", "model_id", "predicted_at", "seq", where="label IS NOT NULL"),
    _partial_index(
        "cases_by_missed_class",
        *("model_id", "label_class", "predicted_at"),
        where="label = 0 AND label_class IS NOT NULL",
    ),
    _partial_index("pending_cases", "model_id", "seq", where="predicted_at IS NULL"),
)

# Like `cases`, it has no foreign key, so that a deleted model's rows can go in small steps.
removed_ids = Table(
    "removed_ids",
    metadata,
    Column("model_id", Integer, primary_key=True),
    Column("digest", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

segments = Table(
    "segments",
    metadata,
    _of_model(key=True),
    Column("number", Integer, primary_key=True),
    Column("tag", Text, nullable=False),
    # While its earlier cases are being counted: the predicted_at and seq of the last one reached.
    Column("backfilled_at", BigInteger),
    Column("backfilled_seq", BigInteger),
)

rollups = Table(
    "rollups",
    metadata,
    _of_model(key=True),
    Column("segment", Integer, primary_key=True),  # 0 is all traffic, and a class is negative
    Column("span", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("version", Integer, primary_key=True),  # negative for what a version scored as the shadow
    Column("shard", Integer, primary_key=True),
    Column("slots", LargeBinary, nullable=False),
)

# What each day's cases showed of an estimator's inputs. It holds no value of any case.
input_days = Table(
    "input_days",
    metadata,
    _of_model(key=True),
    Column("scores_of", Integer, primary_key=True),  # the first version with that estimator
    Column("day", BigInteger, primary_key=True),
    Column("cases", BigInteger, nullable=False),
    Column("with_features", Integer, nullable=False),
    Column("sightings", Text, nullable=False),
    Column("summaries", Text, nullable=False),
)

feed_days = Table(
    "feed_days",
    metadata,
    _of_model(key=True),
    Column("day", BigInteger, primary_key=True),
    Column("shard", Integer, primary_key=True),
    Column("matched", BigInteger, nullable=False),
    Column("pending", BigInteger, nullable=False),
    Column("newest", BigInteger, nullable=False),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    _of_model(key=True),
    Column("key", _ExactText, primary_key=True),
    Column("digest", BigInteger, nullable=False),
    Column("reply", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
)

# The steps of a large request of outcomes that SQLite has yet to take. `Database.read` sees it empty.
staged_outcomes = Table(
    "staged_outcomes",
    metadata,
    _of_model(key=True),
    Column("received_at", BigInteger, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("key", Text, nullable=False),  # the idempotency key, under which the steps' counts add up
    Column("observations", Text, nullable=False),
)

change_counts = Table(
    "change_counts",
    metadata,
    _of_model(key=True),
    Column("shard", Integer, primary_key=True),
    Column("changes", BigInteger, nullable=False),
    Column("erasures", BigInteger, nullable=False),
)

# Each model's latest health, which can always be computed again.
results = Table(
    "results",
    metadata,
    _of_model(key=True),
    Column("changes", BigInteger, nullable=False),
    Column("judged_at", BigInteger, nullable=False),
    Column("document", Text, nullable=False),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("scopes", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("revoked_at", BigInteger),
    _partial_index("live_keys_by_name", "name", unique=True, where="revoked_at IS NULL"),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),  # of a browser's token together with its key's digest
    Column("expires_at", BigInteger, nullable=False),
)

status_changes = Table(
    "status_changes",
    metadata,
    _of_model(key=True),
    Column("number", Integer, primary_key=True),  # consecutive, so two replicas cannot both record a change
    Column("at", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("reasons", Text, nullable=False, server_default="{}"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("seq", _Serial, primary_key=True),
    _of_model(key=False),
    Column("event_id", Text, nullable=False),
    Column("payload", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", BigInteger, nullable=False),
)

# What a webhook's receiver has asked of every server: to wait, or to stop.
receivers = Table(
    "receivers",
    metadata,
    Column("url_digest", Text, primary_key=True),
    Column("paused_until", BigInteger, nullable=False),
    Column("gone_at", BigInteger),
)
