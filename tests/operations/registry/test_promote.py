from dataclasses import replace
from functools import partial

import pytest

from calibrant.datafiles.memory import table_of
from calibrant.domain.times import DAY, now, to_datetime
from calibrant.errors import Conflict, InvalidInput
from calibrant.operations.registry.activation import roll_back
from calibrant.operations.registry.describe import describe_model
from calibrant.operations.registry.gate_file import GateFile
from calibrant.operations.registry.models import change_policy
from calibrant.operations.registry.options import Author
from calibrant.operations.registry.promote import promote
from calibrant.operations.registry.serving import load_served
from calibrant.schemas.models import PolicyChange
from calibrant.settings import Settings
from calibrant.storage import registry, tables
from tests.support.databases import on_both
from tests.support.fits import (
    TESTER,
    register_rows,
    scored_rows,
    serve_subscribers,
    subscribers,
    train_subscribers,
)

LIMITS = Settings()
FORCED = Author("boss", "Agreed in review")


def statuses(result):
    return {check.name: check.status for check in result.gate.checks}


def force(database, number):
    return promote(database, "m", number, FORCED, LIMITS, force=True)


@on_both
def test_production_rows_are_replayed_and_only_the_good_candidate_is_promoted(database):
    train_subscribers(database, subscribers(seed=1))
    serve_subscribers(database, subscribers(seed=2))
    train_subscribers(database, subscribers(seed=3), drop=("age",))
    train_subscribers(database, subscribers(seed=4))

    weaker = promote(database, "m", 2, TESTER, LIMITS)
    assert (weaker.gate.verdict, weaker.active_version, statuses(weaker)["log_loss"]) == (
        "failed",
        1,
        "failed",
    )
    good = promote(database, "m", 3, TESTER, LIMITS)
    assert (good.gate.verdict, good.gate.rows, good.active_version) == ("passed", 1500, 3)

    on_file = promote(database, "m", 1, TESTER, LIMITS, file=GateFile(table_of(subscribers(seed=2))))
    assert on_file.gate.checks[2].candidate == pytest.approx(good.gate.checks[2].baseline)
    assert on_file.gate.checks[2].baseline == pytest.approx(good.gate.checks[2].candidate)
    model = describe_model(database, "m")
    assert [each.state for each in model.versions] == ["active", "candidate", "retired"]
    assert [each.action for each in model.audit_trail[3:]] == ["refuse_promotion", "promote", "promote"]
    assert model.audit_trail[3].gate == weaker.gate


def test_rows_that_a_version_was_fitted_on_never_count(database):
    train_subscribers(database, subscribers(seed=1))
    exported, noon = subscribers(seed=2), now() // DAY * DAY - 9 * DAY + DAY // 2
    serve_subscribers(database, exported, to_datetime(noon))
    train_subscribers(database, exported)
    train_subscribers(database, exported.assign(day=str(to_datetime(noon).date())), time_column="day")

    for file in (None, GateFile(table_of(exported)), GateFile(table_of(subscribers(seed=1)))):
        result = promote(database, "m", 2, TESTER, LIMITS, file=file)
        assert (result.gate.verdict, result.gate.rows, result.active_version) == ("no_verdict", 0, 1)
    serve_subscribers(database, subscribers(900, seed=3), to_datetime(noon + DAY))
    assert promote(database, "m", 3, TESTER, LIMITS).gate.rows == 900


def test_without_stored_features_there_is_no_verdict(database):
    train_subscribers(database, subscribers(seed=1))
    change_policy(database, "m", PolicyChange(store_features=False), "tester")
    serve_subscribers(database, subscribers(seed=2))
    train_subscribers(database, subscribers(seed=3))
    gate = promote(database, "m", 2, TESTER, LIMITS).gate
    assert gate.verdict == "no_verdict"
    assert "features stored" in gate.summary


def test_a_candidate_that_needs_new_inputs_needs_force_and_a_reason(database):
    train_subscribers(database, subscribers(seed=1), drop=("age",))
    train_subscribers(database, subscribers(seed=2))
    result = promote(database, "m", 2, TESTER, LIMITS, file=GateFile(table_of(subscribers(seed=3))))
    assert [name for name, status in statuses(result).items() if status == "failed"] == ["inputs"]
    assert "'age'" in result.gate.checks[0].detail
    with pytest.raises(InvalidInput, match="`reason`"):
        promote(database, "m", 2, Author("boss", " "), LIMITS, force=True)
    assert force(database, 2).forced
    last = describe_model(database, "m").audit_trail[-1]
    assert (last.actor, last.action, last.reason) == ("boss", "force_promote", "Agreed in review")


def test_score_only_versions_need_a_file_with_both_scores_and_enough_positives(database):
    register_rows(database, scored_rows(seed=1))
    register_rows(database, scored_rows(seed=2).eval("score = score ** 2"))
    rows = scored_rows(seed=3).eval("new = score ** 2")
    assert "`baseline_score_column`" in promote(database, "m", 2, TESTER, LIMITS).gate.summary
    with pytest.raises(InvalidInput, match="Name both columns"):
        promote(database, "m", 2, TESTER, LIMITS, file=GateFile(table_of(rows)))

    def verdict(frame, column):
        return promote(
            database, "m", 2, TESTER, LIMITS, file=GateFile(table_of(frame), None, column, "score")
        ).gate.verdict

    assert verdict(rows[:800], "score") == "failed"
    assert verdict(rows[:800], "new") == "no_verdict"
    assert verdict(rows, "new") == "passed"


@on_both
def test_a_promotion_that_raced_with_another_changes_nothing(database):
    for seed in range(3):
        register_rows(database, scored_rows(200, seed))

    def load_while_another_promotes(name, number):
        force(database, 3)
        return load_served(database, name, number)

    with pytest.raises(Conflict, match="Version 3 became active meanwhile"):
        promote(database, "m", 2, FORCED, LIMITS, force=True, load=load_while_another_promotes)
    assert describe_model(database, "m").active_version == 3


def test_rollback_retraces_the_promotions(database):
    for seed in range(3):
        register_rows(database, scored_rows(200, seed))
    force(database, 3)
    force(database, 2)
    assert force(database, 2).gate is None
    back = partial(roll_back, database, "m", TESTER)
    assert back(from_version=2).active_version == 3
    with pytest.raises(Conflict, match="Version 3 is active"):
        back(from_version=2)
    assert back().active_version == 1
    with pytest.raises(Conflict, match="nothing to go back to"):
        back()


def test_a_version_that_cannot_load_is_never_promoted(database):
    train_subscribers(database, subscribers(200))
    served = load_served(database, "m")
    spec = replace(served.version.estimator, probe_scores=[0.5] * len(served.version.estimator.probe_scores))
    broken = replace(served.version, number=2, scores_of=2, probabilities_of=2, estimator=spec)
    database.write(lambda connection: registry.add_version(connection, served.model.id, broken))
    with pytest.raises(Conflict, match="Version 2 cannot be loaded"):
        force(database, 2)
    model = describe_model(database, "m")
    assert (model.active_version, model.audit_trail[-1].action) == (1, "refuse_promotion")


def test_an_active_version_that_cannot_be_read_can_be_left(database):
    for seed in range(3):
        register_rows(database, scored_rows(200, seed))
    force(database, 2)
    damage = tables.versions.update().filter_by(number=2).values(document="{}")
    database.write(lambda connection: connection.execute(damage))
    assert [
        each.version for each in describe_model(database, "m", partial(load_served, database)).versions
    ] == [1, 3]
    assert promote(database, "m", 3, TESTER, LIMITS).gate.verdict == "no_verdict"
    assert roll_back(database, "m", TESTER).active_version == 1
    database.write(lambda connection: registry.set_activations(connection, 1, (1, 2)))
    assert force(database, 3).active_version == 3


def test_rows_of_a_file_that_have_no_label_are_left_out_and_counted(database):
    train_subscribers(database, subscribers(seed=1))
    train_subscribers(database, subscribers(seed=2))
    rows = subscribers(seed=3)
    rows.loc[:99, "outcome"] = None
    gate = promote(database, "m", 2, TESTER, LIMITS, file=GateFile(table_of(rows))).gate
    assert (gate.rows, gate.notes) == (1400, ["100 rows have no label, and were left out."])
