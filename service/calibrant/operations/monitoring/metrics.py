"""What the database knows that a monitoring system should."""

import logging
from typing import NamedTuple

from calibrant.domain.estimator import Unloadable
from calibrant.errors import NotFound, Unavailable
from calibrant.operations.monitoring.health import SegmentDrift, read_health
from calibrant.operations.monitoring.shadow import ShadowReadings, read_shadow_readings
from calibrant.schemas.health import HealthQuery, ModelHealth
from calibrant.storage import outbox, registry
from calibrant.storage.database import Database

_log = logging.getLogger(__name__)


class Readings(NamedTuple):
    health: dict[str, ModelHealth | None]  # by model; None where it could not be computed
    webhooks: outbox.Backlog
    shadows: dict[str, ShadowReadings]  # of the models that have one


def take_readings(database: Database, segment_drift: SegmentDrift) -> Readings:
    """Reads model by model, so that one's failure does not silence the alerts of the rest."""
    with database.read() as connection:
        models, webhooks = registry.list_models(connection), outbox.read_backlog(connection)
        shadows = {each.name: found for each in models if (found := read_shadow_readings(connection, each))}
    health: dict[str, ModelHealth | None] = {}
    for model in models:
        try:
            (health[model.name],) = read_health(database, HealthQuery(model=model.name), segment_drift).models
        except Unloadable:  # the log has said why, when the version was refused
            health[model.name] = None
        except Unavailable:
            raise
        except NotFound:
            continue  # deleted a moment ago
        except Exception:
            _log.exception("Cannot compute the health of %s.", model.name)
            health[model.name] = None
    return Readings(health, webhooks, shadows)
