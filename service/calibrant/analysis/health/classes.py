"""One verdict from the streams of a model of many classes, and what it says of the classes."""

from collections.abc import Mapping
from dataclasses import replace

from calibrant.analysis.health.assessment import ClassVerdict, ModelAssessment
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.health.wording import counted, date, listed
from calibrant.schemas.health import ClassHealth, Reason, Status
from calibrant.stats.drift.streams import joined, worst_first
from calibrant.values.subject import Subject, quoted


def with_class_verdicts(top: ModelAssessment, classes: Mapping[str, ClassVerdict]) -> ModelAssessment:
    """The drift becomes that of the stream which is worst off. All else stays that of the top class."""
    names, drifts = [None, *classes], [top.drift]
    for name, each in classes.items():
        episodes = tuple(replace(episode, class_name=name) for episode in each.drift.episodes)
        drifts.append(replace(each.drift, episodes=episodes))
    first, *others = worst_first(drifts)
    ranked = [names[place] for place in (first, *others)]
    return replace(
        top,
        drift=joined(drifts[first], drifts),
        subject=Subject(True, ranked[0]),
        classes={name: classes[name] for name in ranked if name is not None},
        also_alarmed=tuple(names[place] for place in others if drifts[place].alarmed),
    )


def class_health(assessment: ModelAssessment) -> list[ClassHealth]:
    return [
        ClassHealth(
            name=name, status=_status(each), evidence=each.drift.evidence, alarm_at=each.drift.alarm_at
        )
        for name, each in assessment.classes.items()
    ]


def _status(verdict: ClassVerdict) -> Status:
    if verdict.drift.deviation:
        return "drift" if verdict.drift.alarmed else "warning"
    return "insufficient_data" if verdict.shortfall else "ok"


def also_in_drift(assessment: ModelAssessment) -> str:
    """Returns a space and a sentence on the other streams that are in drift, if any are."""
    if not (others := assessment.also_alarmed):
        return ""
    names = listed(["the top class's confidence" if name is None else quoted(name) for name in others])
    return f" Also in drift, perhaps only as a result: {names}."


def classes_judged(assessment: ModelAssessment) -> str:
    """Returns a space and a sentence on which classes a clean verdict covers, if there are classes."""
    if not (classes := assessment.classes):
        return ""
    if lacking := [quoted(name) for name, each in classes.items() if each.shortfall]:
        return f" Of the {len(classes)} classes, too few labels count yet to vouch for {listed(lacking)}."
    return f" That holds for each of the {len(classes)} classes too."


def unknown_class(snapshot: Snapshot, assessment: ModelAssessment) -> Reason | None:
    if (unknown := assessment.unknown) is None:
        return None
    (name, count), *others = unknown.counts.most_common()
    detail = (
        f"Since {date(unknown.since)}, the class {quoted(name)} has been reported for "
        f"{'at least ' * unknown.is_partial}{counted(count, 'case')}, but version {snapshot.version.number} "
        "does not have it."
    )
    if others:
        detail += f" Also unknown: {listed([f'{quoted(other)} ({number:,})' for other, number in others])}."
    return Reason(
        code="unknown_class",
        detail=f"{detail} Such a case counts as one whose top class was wrong.",
        advice="If the name is misspelt, send those outcomes again. If the class is new, fit a version that "
        "has it.",
        class_name=name,
    )
