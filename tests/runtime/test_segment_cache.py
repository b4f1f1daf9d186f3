import pytest

from calibrant.runtime.segment_cache import SegmentCache


@pytest.mark.parametrize(("cost", "still_kept", "expired"), [(0.01, 0.9, 1.1), (5, 59, 60)])
def test_a_verdict_is_kept_in_proportion_to_its_cost_and_never_past_a_minute(cost, still_kept, expired):
    now = [0.0]
    cache = SegmentCache(lambda: now[0])

    def slowly():
        now[0] += cost
        return ["first"]

    assert cache.drifting("m", slowly) == ["first"]
    now[0] = still_kept
    assert cache.drifting("m", lambda: ["second"]) == ["first"]
    assert cache.drifting("other", lambda: ["other"]) == ["other"]
    now[0] = expired
    assert cache.drifting("m", lambda: ["second"]) == ["second"]
