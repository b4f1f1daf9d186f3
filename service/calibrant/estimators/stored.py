"""Makes a scorer from what a version stores. Sound arrays are enough: no model library is then imported."""

import gc
import io
import logging
import math
import zipfile
from collections.abc import Callable
from weakref import WeakValueDictionary

from calibrant.domain.estimator import EstimatorFiles, EstimatorSpec, Scorer, Unloadable
from calibrant.domain.features import LARGEST_NUMBER, Feature, Value
from calibrant.domain.memory import return_freed_memory
from calibrant.errors import InvalidInput
from calibrant.estimators.compiled.array_file import read_members
from calibrant.estimators.compiled.plan import NotCompilable
from calibrant.estimators.compiled.records import BadArrays, require
from calibrant.estimators.compiled.scorer import CompiledScorer
from calibrant.estimators.integrity import is_whole, reproduces
from calibrant.values.labels import MAX_CLASSES

_log = logging.getLogger(__name__)

_IN_USE: WeakValueDictionary[str, Scorer] = WeakValueDictionary()
_BYTES_WORTH_A_COLLECTION = 1_000_000  # a full collection stops every thread for a tenth of a second
_MOST_PROBES = 256
_MOST_FEATURES = 1 << 16
_MOST_BYTES_UNPACKED = 1 << 30


def scorer_of_arrays(spec: EstimatorSpec, arrays: bytes) -> CompiledScorer:
    """Raises BadArrays unless they are sound and give the scores of the version's probe rows."""
    members = read_members(arrays, spec)
    try:
        scorer = CompiledScorer(members, spec)
        scores = scorer.score(spec.probe_rows)
    except NotCompilable as obstacle:
        raise BadArrays(str(obstacle)) from None
    except InvalidInput:
        raise BadArrays("they give no finite score for the version's probe rows") from None
    require(
        reproduces(scores, spec.probe_scores),
        "they do not give the scores of the version's probe rows",
    )
    return scorer


def load_scorer(
    spec: EstimatorSpec,
    arrays: bytes | None,
    read_file: Callable[[], bytes],
    keep: Callable[[bytes], None] | None = None,
) -> Scorer:
    """Reads the estimator's file only if the arrays are absent or damaged, and gives `keep` the new ones.

    Raises Unloadable.
    """
    scorer = (
        _scorer_of_file(spec, read_file()) if arrays is None else _scorer_of_either(spec, arrays, read_file)
    )
    if isinstance(scorer, CompiledScorer) and scorer.arrays is not None:
        if keep is not None:
            keep(scorer.arrays)
        scorer.arrays = None  # they are larger than the scorer itself
    _return_memory(arrays or b"")
    _IN_USE.setdefault(spec.arrays_key, scorer)
    return scorer


def scorer_in_use(spec: EstimatorSpec) -> Scorer | None:
    """Returns the scorer that this process has loaded and still holds, if there is one."""
    return _IN_USE.get(spec.arrays_key)


def _scorer_of_either(spec: EstimatorSpec, arrays: bytes, read_file: Callable[[], bytes]) -> Scorer:
    try:
        return scorer_of_arrays(spec, arrays)
    except BadArrays as damage:
        said = f"Its stored arrays were damaged ({damage.fault})"
    try:
        scorer = _scorer_of_unopened_file(spec, read_file())  # it may have been uploaded
    except Unloadable as error:
        raise Unloadable(f"{error.detail} {said}.") from error
    scorer.reason = f"{said}, so it was loaded from the estimator's file. {scorer.reason}"
    _log.warning("%s: %s", spec.description, scorer.reason)
    return scorer


def _scorer_of_file(spec: EstimatorSpec, file: bytes) -> Scorer:
    from calibrant.estimators import artifacts  # it imports scikit-learn and pandas

    scorer = artifacts.load_scorer(spec, file)
    _return_memory(file)
    return scorer


def _scorer_of_unopened_file(spec: EstimatorSpec, file: bytes) -> Scorer:
    from calibrant.estimators import formats

    try:
        formats.check_stored(spec.format, file)
    except InvalidInput as refusal:
        raise Unloadable(refusal.detail) from None
    return _scorer_of_file(spec, file)


def _return_memory(loaded: bytes) -> None:
    """A compiled forest is a small part of what loading it took."""
    if len(loaded) > _BYTES_WORTH_A_COLLECTION:
        gc.collect()
        return_freed_memory()


def check_upload(spec: EstimatorSpec, files: EstimatorFiles) -> tuple[EstimatorFiles, Scorer]:
    """Returns what to store and its scorer, or raises InvalidInput. With arrays, the file is not opened."""
    _check_spec(spec)
    if not is_whole(spec, files.file):
        raise _invalid("The estimator's file does not match its digest. Send it again.")
    if files.arrays is not None:
        return files, scorer_of_arrays(spec, files.arrays)
    _check_unpacked_size(files.file)
    try:
        scorer = _scorer_of_unopened_file(spec, files.file)
    except Unloadable as error:
        raise _invalid(error.detail) from None
    return EstimatorFiles(files.file, scorer.arrays), scorer


def _check_unpacked_size(file: bytes) -> None:
    """Every stored file is a ZIP. Deflate is the only compression that Python unpacks in bounded steps."""
    try:
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            parts = archive.infolist()
    except Exception:  # a damaged archive can raise many things
        raise _invalid("The estimator's file is damaged. Train or register it again.") from None
    if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
        raise _invalid("The estimator's file must be compressed with deflate. Train or register it again.")
    if sum(part.file_size for part in parts) > _MOST_BYTES_UNPACKED:
        raise _invalid(
            f"The estimator's file unpacks to more than {_MOST_BYTES_UNPACKED >> 30} GB. Use a smaller "
            "model, or run the command where the database is."
        )


def _check_spec(spec: EstimatorSpec) -> None:
    features, rows, order = spec.schema.features, spec.probe_rows, spec.class_order
    rules = {
        f"from 1 to {_MOST_FEATURES:,} features": 0 < len(features) <= _MOST_FEATURES,
        "a name of its own for each feature": len(set(spec.schema.names)) == len(features),
        f"a positive class from 0 to {MAX_CLASSES - 1}": 0 <= spec.positive_index < MAX_CLASSES,
        f"an order of 3 to {MAX_CLASSES} classes that has each once, or none": not order
        or (2 < len(order) <= MAX_CLASSES and sorted(order) == list(range(len(order)))),
        "a profile for each feature, or none": len(spec.profiles) in (0, len(features)),
        f"from 1 to {_MOST_PROBES} probe rows": 0 < len(rows) <= _MOST_PROBES,
        "a finite score for each probe row": len(spec.probe_scores) == len(rows) * (len(order) or 1)
        and all(map(math.isfinite, spec.probe_scores)),
        "probe rows that fit its features": all(
            len(row) == len(features) and all(map(_fits, features, row)) for row in rows
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise _invalid(f"An estimator must have {rule}. Train or register it again.")


def _fits(feature: Feature, value: Value) -> bool:
    if isinstance(value, str):
        return feature.kind == "category"
    return value is None or (feature.kind == "number" and abs(value) <= LARGEST_NUMBER)


def _invalid(detail: str) -> InvalidInput:
    return InvalidInput(detail, code=BadArrays.code)
