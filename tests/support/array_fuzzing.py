"""Damages an estimator's arrays at random, and scores whatever the reader still accepts.

Run it with NUMBA_BOUNDSCHECK=1 and an empty NUMBA_CACHE_DIR, since a cached kernel has no checks.
"""

import hashlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np

from calibrant.domain.estimator import EstimatorSpec
from calibrant.domain.features import Feature, FeatureSchema
from calibrant.errors import InvalidInput
from calibrant.estimators.compiled import records
from calibrant.estimators.compiled.array_file import read_members, write_members
from calibrant.estimators.compiled.plan import Formula, Link, Member, Op, Step, Trees
from calibrant.estimators.compiled.scorer import CompiledScorer
from tests.support import array_reader

FEATURES = (Feature("x", "number"), Feature("plan", "category", ("a", "b", "c")), Feature("y", "number"))
NUMBERS = [None, 0.0, -0.5, 1.0, 2.0, 7.0, 1e-40, 3.4e38, -3.4e38]
ROWS = [[x, plan, y] for x in NUMBERS for plan in (None, "a", "c", "new") for y in NUMBERS[:5]]
SPEC = EstimatorSpec("0" * 64, "fuzzed", FeatureSchema(FEATURES), "predict_proba", 1, {}, [], [])
SPEC_OF_CLASSES = replace(SPEC, response="decision_function", class_order=(0, 1, 2))
ODD_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, -1.0, 0.5, 1.0, 2.0, 3.0, 1e308, 2.0**32, 2.0**63, 5e-324]
ODD_INTEGERS = [0, 1, 2, 3, 6, 7, 11, 16, 255, 2**16, 2**25, 2**31 - 1, 2**31, 2**32 - 1]


def random_trees(rng, count):
    """Column 1 holds three categories, and the others numbers."""
    children = []
    for _ in range(count):
        tree = [[0, 0]]
        for _ in range(rng.integers(8)):
            leaf = rng.choice([at for at, (left, _) in enumerate(tree) if not left])
            tree[leaf] = [len(tree), len(tree) + 1]
            tree += [[0, 0], [0, 0]]
        children.append(tree)
    left, right = np.concatenate(children).T
    column, (threshold, value) = rng.integers(4, size=len(left)), rng.normal(size=(2, len(left)))
    splits = {at: rng.random(3) < 0.5 for at in np.flatnonzero((left > 0) & (column == 1)).tolist()}
    sizes, gaps = np.array(list(map(len, children))), rng.random(len(left)) < 0.5
    visits = rng.integers(9, size=len(left))
    return Trees(sizes, left == 0, left, right, column, threshold, gaps, value, visits, splits)


def sound_arrays(rng, spec):
    """A linear model and two boosters, which use every operation between them."""

    def look_up(*table):
        return Step(Op.LOOK_UP, table=np.array(table))

    found = (Step(Op.FLOOR), Step(Op.FIND, table=np.array([0.0, 2.0])), look_up(1.0, -1.0, 0.5, 0.0))
    scaled = (Step(Op.REPLACE, np.nan, 1.0), Step(Op.ADD, -1.0), Step(Op.DIVIDE, 2.0), Step(Op.CLIP, -3, 3))
    linear = [Formula(0, scaled), Formula(1, (Step(Op.EQUALS, 2.0),)), Formula(2, found)]
    columns = [
        Formula(0, (Step(Op.TO_FLOAT32),)),
        Formula(1, (look_up(np.nan, np.nan, 0.0, 1.0, 2.0),)),
        Formula(2, (Step(Op.REPLACE_SMALL, 1e-35, np.nan),)),
        Formula(2, (Step(Op.TRUNCATE), Step(Op.MULTIPLY, 0.5))),
    ]
    curve = Step(Op.INTERPOLATE, table=np.array([-1.0, 0.0, 1.0, 0.1, 0.3, 0.9]))
    members = [
        Member(linear, rng.normal(size=3), 0.1, (Step(Op.EXPIT), Step(Op.LOG_ODDS, 1e-12), curve), 0.5),
        Member(columns, random_trees(rng, 3), -0.2, (Step(Op.EXPIT_FLOAT32),), 0.25, in_float32=True),
        Member(columns, random_trees(rng, 2), 0.0, (), 0.25),
    ]
    if spec.class_order:
        forest = members[2].body
        forest = replace(forest, value=rng.integers(4, size=len(forest.value)), vectors=rng.random((4, 3)))
        bodies = [rng.normal(size=(3, 3)), random_trees(rng, 6), forest]
        members = [
            replace(member, body=body, start=rng.normal(size=3), link=link)
            for member, body, link in zip(
                members, bodies, [Link.NORMALISE, Link.SOFTMAX, Link.NONE], strict=True
            )
        ]
    return write_members(members, spec)


def with_changed_records(blob, spec, rng):
    """Keeps the lengths and the checksum right, so that the damage reaches the deeper checks."""
    arrays = [array.copy() for array in records.from_bytes(blob, spec.arrays_key)]
    for _ in range(rng.integers(1, 4)):
        which = rng.choice([0, 1, 1, 2, 2, 2, 3, 4, 5, 6, 6, 6, 6, 7, *[8, 8, 8, 9] * bool(spec.class_order)])
        array, how = arrays[which], rng.random()
        if not len(array):
            continue
        here, there = rng.integers(len(array), size=2)
        field = array[rng.choice(array.dtype.names)] if array.dtype.names else array
        if how < 0.05:
            arrays[which] = np.delete(array, here) if how < 0.025 else np.insert(array, here, array[there])
        elif how < 0.3:
            swapped = array if how < 0.15 else field
            swapped[[here, there]] = swapped[[there, here]]
        elif how < 0.5:  # a sum of counts stays right
            field[here : here + 1] += 1
            field[there : there + 1] -= 1
        else:
            odd = rng.choice(ODD_FLOATS if field.dtype.kind == "f" else ODD_INTEGERS)
            field[here] = odd.astype(field.dtype)
    return records.to_bytes(records.Records(*arrays), spec.arrays_key)


def with_changed_bytes(blob, _spec, rng):
    changed = bytearray(blob)
    for _ in range(rng.integers(1, 4)):
        at, size = rng.integers(len(changed) + 1), rng.integers(1, 9)
        changed[at : at + size] = rng.bytes(size if rng.random() < 0.9 else rng.integers(9))
    if rng.random() < 0.05:
        del changed[rng.integers(len(changed)) :]
    if rng.random() < 0.9:
        changed[12:44] = hashlib.sha256(changed[44:]).digest()
    return bytes(changed)


def attempt(blob, spec, rng):
    """Returns what became of the arrays. Any exception is a fault."""
    try:
        scorer = CompiledScorer(read_members(blob, spec), spec)
    except records.BadArrays as refusal:
        return refusal.fault.partition(" format ")[0]
    with suppress(InvalidInput):  # some row has no finite score
        scorer.score(ROWS)
    row = ROWS[rng.integers(len(ROWS))]
    with suppress(InvalidInput):
        (score,) = scorer.score([row])
        expected = array_reader.score(array_reader.read_arrays(blob), FEATURES, row)
        return "scored" if np.allclose(score, expected, rtol=1e-5, atol=1e-5) else "scored differently"
    return "accepted, with no finite score"


def fuzz(seeds):
    outcomes = Counter()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        spec = SPEC_OF_CLASSES if seed % 2 else SPEC
        blob = sound_arrays(rng, spec)
        try:
            assert attempt(blob, spec, rng) == "scored"
            for damage in (with_changed_records, with_changed_records, with_changed_bytes) * 10:
                outcomes[attempt(damage(blob, spec, rng), spec, rng)] += 1
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
    return outcomes


def require_bounds_checks():
    """Runs a look-up past its table, which the reader would have refused."""
    member = Member([Formula(0, (Step(Op.LOOK_UP, table=np.zeros(1)),))], np.ones(1), 0.0)
    with suppress(IndexError):
        CompiledScorer([member], SPEC).score([[9.0, "a", 0.0]])
        raise AssertionError("The kernel was compiled without bounds checks.")
