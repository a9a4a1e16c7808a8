from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from ortstress.followup.bisection import boundary


@given(bad=st.integers(0, 12), skipped=st.sets(st.integers(0, 11)))
def test_the_boundary_is_found_and_a_skipped_release_is_never_good(bad, skipped):
    states = {Version(f"1.{n}"): "skipped" if n in skipped else "bad" if n < bad else "good" for n in range(12)}
    having = {state: [one for one in states if states[one] == state] for state in ("bad", "good")}
    assert boundary(list(states), states.get) == (max(having["bad"], default=None), min(having["good"], default=None))
