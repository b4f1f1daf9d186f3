"""Which classes a new version has, going by its target, its scores and the model that it joins."""

from collections.abc import Sequence

from calibrant.datafiles.column import Column
from calibrant.datafiles.labels import against_the_rest, many_classes, read_class_labels
from calibrant.datasets.class_scores import too_many_classes
from calibrant.datasets.labelled import classes_in, without_gaps
from calibrant.errors import InvalidInput
from calibrant.values.labels import MAX_CLASSES, Classes, ClassNames, label_key


def classes_to_train(
    target: Column, listed: Sequence[str], positive: str | None, model: Classes | ClassNames | None
) -> tuple[str, ...]:
    """Returns the classes that an estimator is to learn, or none if they are two."""
    if listed:
        if len(listed) < 3 or len({label_key(name) for name in listed} - {""}) < len(listed):
            raise InvalidInput("`classes` must list three classes or more, each once.")
        return tuple(listed)
    if isinstance(model, Classes) or positive is not None:
        return ()
    labels = without_gaps(target)
    found = many_classes(labels)
    if model is not None:  # a class of the model's may be rare here, or be spelt like a gap
        known = {model.index(text) for text in target.counts()}
        new = [name for name in found if model.index(name) is None]
        return (*(name for index, name in enumerate(model.names) if index in known), *new)
    if not found and len(set(map(label_key, labels.counts()))) > 2:
        try:
            classes_in(target, None)
        except InvalidInput as error:
            error.detail += " If the values are all classes, list them with `classes`."
            raise
    return found


def version_classes(
    target: Column, scored: tuple[str, ...], positive: str | None, model: Classes | ClassNames | None
) -> Classes | ClassNames:
    """`scored` are the classes that each have a score, and empty where one score is all there is."""
    if len(scored) > MAX_CLASSES:
        raise too_many_classes(f"Column {target.name!r} has {len(scored):,} classes")
    for name in scored if len(scored) > 2 else ():
        if (any_class := ClassNames(())).read(name) is None:
            raise InvalidInput(f"A label must be {any_class.accepted()}.", value=name)
    if isinstance(model, ClassNames):
        return _extended(model, scored, positive)
    if model is not None:
        if positive is not None and not model.read(positive):
            raise classes_differ(model, value=positive)
        if len(scored) > 2 and None in map(model.read, scored):
            raise classes_differ(model, f"This version has {len(scored)} classes, and the model has two.")
        return model
    if len(scored) <= 2:
        return classes_in(target, positive)
    if positive is None:
        return ClassNames(scored)
    read_class_labels(target, ClassNames(scored))
    return against_the_rest(scored, positive, target.name)


def _extended(model: ClassNames, scored: tuple[str, ...], positive: str | None) -> ClassNames:
    """Stored cases know a class by its place, so new classes come last."""
    if not scored or positive is not None:
        raise classes_differ(model, f"This version has two classes, and the model has {len(model.names)}.")
    present = set(map(model.index, scored))
    if lacking := [repr(name) for index, name in enumerate(model.names) if index not in present]:
        raise classes_differ(model, f"This version lacks {', '.join(lacking)}.")
    return ClassNames((*model.names, *(name for name in scored if model.index(name) is None)))


def classes_differ(model: Classes | ClassNames, cause: str = "", value: object = None) -> InvalidInput:
    rule = (
        "all the model's classes, and may add some"
        if isinstance(model, ClassNames)
        else f"the model's classes, {model.positive!r} (positive) and {model.negative!r}"
    )
    detail = f"{cause} A later version must have {rule}; for others, make a model with another name."
    return InvalidInput(detail.lstrip(), code="classes_differ", value=value)
