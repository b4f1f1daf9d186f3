"""Models and versions as the registry's replies show them."""

import math
from contextlib import suppress
from dataclasses import asdict

from calibrant.domain.estimator import Unloadable, scoring_of
from calibrant.domain.model import Model, Policy
from calibrant.domain.segment_offsets import digest_of_tag
from calibrant.domain.times import format_duration, to_datetime
from calibrant.domain.version import Version
from calibrant.operations.registry import audit
from calibrant.operations.registry.serving import Loader
from calibrant.schemas.fitting import FitReport, Rule, Scoring
from calibrant.schemas.models import (
    AuditEvent,
    FeatureReply,
    ModelBrief,
    ModelDetail,
    ModelList,
    PolicyReply,
    SegmentCorrections,
    VersionBrief,
    VersionDetail,
)
from calibrant.storage import registry, segments
from calibrant.storage.database import Database


def list_models(database: Database) -> ModelList:
    with database.read() as connection:
        models, default_id = registry.list_models(connection), registry.default_model_id(connection)
    return ModelList(models=[_model_brief(model, default_id) for model in models])


def describe_model(
    database: Database, name: str | None, load: Loader | None = None, *, everything: bool = False
) -> ModelDetail:
    """With `load`, the active version's scoring path is that of this installation, not the stored one.

    Unless `everything` is asked for, tracking's earlier steps are left out, since it may take one a day.
    """
    with database.read() as connection:
        model = registry.get_model(connection, name)
        trail, default_id = audit.read_trail(connection, model), registry.default_model_id(connection)
        served = _ever_active(model, trail)
        steps = {each.version for each in trail if each.action == "track" and not everything}
        unlisted, versions = steps - {*model.activations[-2:], model.shadow_version}, []
        for number in sorted(set(range(1, model.latest_version + 1)) - unlisted):
            with suppress(Unloadable):  # one that cannot be read must not hide the others
                versions.append(
                    _version_brief(model, registry.get_version(connection, model.id, number), served)
                )
    for version in versions:
        if load is not None and version.state == "active":
            version.scoring = _scoring_now(load, model.name, version.version)
    return ModelDetail(
        **dict(_model_brief(model, default_id)),
        rollback_version=model.activations[-2] if len(model.activations) > 1 else None,
        versions=versions,
        unlisted_versions=len(unlisted),
        audit_trail=[
            each for each in trail if each.actor != audit.TRACKER.actor or each.version not in unlisted
        ],
    )


def describe_version(
    database: Database, name: str | None, number: int, load: Loader | None = None
) -> VersionDetail:
    with database.read() as connection:
        model = registry.get_model(connection, name)
        version = registry.get_version(connection, model.id, number)
        brief = _version_brief(model, version, _ever_active(model, audit.read_trail(connection, model)))
    if load is not None:
        brief.scoring = _scoring_now(load, model.name, number)
    features = version.estimator.schema.features if version.estimator else ()
    return VersionDetail(
        **dict(brief),
        model=model.name,
        features=[FeatureReply(**asdict(feature)) for feature in features],
        calibrator=asdict(version.calibrator),
        by_segment=describe_offsets(database, model, version),
        dataset_hash=version.dataset_hash,
        packages=version.packages,
        evaluation=version.run_metrics(),
    )


def describe_offsets(database: Database, model: Model, version: Version) -> SegmentCorrections | None:
    """A version holds no tag's value, so the monitored segments lend their names."""
    if (by_segment := version.calibrator.by_segment) is None:
        return None
    with database.read() as connection:
        tags = {digest_of_tag(tag): tag for tag in segments.placed(connection, model.id)}
    largest_first = sorted(by_segment.offsets.items(), key=lambda pair: -abs(pair[1]))
    ratios = {tags[digest].partition("=")[2]: math.exp(by) for digest, by in largest_first if digest in tags}
    return SegmentCorrections(
        key=by_segment.key, odds_ratios=ratios, unnamed=len(largest_first) - len(ratios)
    )


def fit_report(model: Model, version: Version) -> FitReport:
    return FitReport(
        **version.evaluation,
        model=model.name,
        version=version.number,
        active=version.number == model.active_version,
        origin=version.origin,
        created_at=to_datetime(version.created_at),
        positive_class=model.classes.positive,
        negative_class=model.classes.negative,
        estimator=version.estimator.description if version.estimator else None,
        features=list(version.estimator.schema.names) if version.estimator else [],
        packages=version.packages,
    )


def policy_reply(policy: Policy) -> PolicyReply:
    durations = {"label_maturity": policy.label_maturity, "stale_after": policy.stale_after}
    spelt = {name: "auto" if value is None else format_duration(value) for name, value in durations.items()}
    spelt["keep_cases"] = "forever" if policy.keep_cases is None else format_duration(policy.keep_cases)
    return PolicyReply.model_validate(asdict(policy) | spelt)


def _scoring_now(load: Loader, name: str, number: int) -> Scoring:
    try:
        return scoring_of(load(name, number).scorer)
    except Unloadable as error:
        return Scoring(path="refused", reason=error.detail)


def _ever_active(model: Model, trail: list[AuditEvent]) -> set[int | None]:
    return {
        *model.activations,
        *(event.version for event in trail if event.action in ("promote", "force_promote")),
    }


def _model_brief(model: Model, default_id: int | None) -> ModelBrief:
    return ModelBrief(
        name=model.name,
        default=model.id == default_id,
        positive_class=model.classes.positive,
        negative_class=model.classes.negative,
        classes=list(model.class_names),
        negative_classes=list(model.classes.rest),
        active_version=model.active_version,
        shadow_version=model.shadow_version,
        latest_version=model.latest_version,
        created_at=to_datetime(model.created_at),
        policy=policy_reply(model.policy),
    )


def _version_brief(model: Model, version: Version, ever_active: set[int | None]) -> VersionBrief:
    number, states = version.number, {model.shadow_version: "shadow", model.active_version: "active"}
    return VersionBrief(
        version=number,
        state=states.get(number, "retired" if number in ever_active else "candidate"),
        origin=version.origin,
        created_at=to_datetime(version.created_at),
        estimator=version.estimator.description if version.estimator else None,
        calibration=version.calibrator.method,
        threshold=version.threshold,
        review_threshold=version.choice.review_threshold,
        typical_amount=version.typical_amount,
        rule=Rule(**asdict(version.rule)),
        base_rate=version.reference.base_rate,
        scoring=version.evaluation.get("scoring"),
    )
