"""Wrappers with a planted fault must be caught at the right line, and their correct twins must pass."""

import pytest

import ortstress
from ortstress.followup import document, recurrence
from ortstress.results.explain import explain_case
from ortstress.search.wrappers import experiments, sessions
from support import PLANTED_WRAPPERS, save_model

LOCK, OWN_OBJECT = "a lock around each call", "an object per thread"
HUNTED_ALONE = {}
RANDOM_MODEL = """g (float[n,64] x) => (float[m,64] y, float[n,64] noisy) {
    noise = RandomNormalLike(x)
    tone = Tanh(x)
    noisy = Add(tone, noise)
    draw = RandomUniform<shape = [1], low = 2.0, high = 8.0>()
    length = Cast<to = 7>(draw)
    start = Constant<value = int64[1] {0}>()
    y = Slice(noisy, start, length)
}"""


@pytest.fixture(autouse=True)
def random_model(project, verdict_only):
    save_model(project / "random.onnx", RANDOM_MODEL)


@pytest.fixture(autouse=True)
def each_model_alone_once(monkeypatch):
    """All of these wrappers open the same two models."""

    def hunt_alone(job, recorded, dead_inputs, *rest):
        key = recorded.name, recorded.runs_async, tuple(dead_inputs)
        if key not in HUNTED_ALONE or HUNTED_ALONE[key].verdict == "inconclusive":  # Beside a finding it gets 2 s.
            HUNTED_ALONE[key] = sessions.hunt_alone(job, recorded, dead_inputs, *rest)
        return HUNTED_ALONE[key]

    monkeypatch.setattr(experiments, "hunt_alone", hunt_alone)


def hunt(name, **keywords):
    """With no time given, a hunt goes on until it has tried every schedule or made enough calls."""
    (case,) = ortstress.run(f"app.py:{name}", seed=1, **{"workarounds": False, **keywords}).cases
    return case


def marked_line(name):
    lines = PLANTED_WRAPPERS.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if name in line.partition("#")[2].split())


@pytest.mark.parametrize(
    ("name", "shared", "misuse"),
    [
        ("SharedBinding", "self.binding", "one IOBinding"),
        ("SharedOutput", "self.out", None),
        ("ReturnsItsBuffer", "self.out", None),
        ("SharedInput", "self.padded", None),
        ("LazySetUp", "self.session", None),
        ("lazy_global", "_loaded", None),
        ("StateOnSelf", "self.scale", None),
        ("CheckThenAct", "self.cache", None),
        ("LastAnswer", "self.key", None),
        ("HomeMadeLock", "self.busy", None),
        ("OnlySomeSamples", "self.flipped", None),
        ("FewAnswers", "self.score", None),
        ("SaysWhereFrom", "self.key", None),
        ("DitheredInSlots", "self.padded", None),
        ("FillsItsArgument", "self.padded", None),
        ("SwitchesProviders", "self.session._sess", "set_providers"),
        ("StreamingWithSharedScratch", "StreamingWithSharedScratch.scratch", None),
        ("TrendBesideARace", "self.scale", None),
        pytest.param("TrendLosesAnUpdate", "self.trend", None, marks=pytest.mark.slow),
        ("SpeaksAtASharedVolume", "self.volume", None),
        pytest.param("SpeaksFromASharedBuffer", "self.text", None, marks=pytest.mark.slow),
        pytest.param("BesideAProxy", "self.scale", None, marks=pytest.mark.slow),
    ],
)
def test_a_planted_fault_is_found_at_its_line(project, name, shared, misuse):
    case = hunt(name)
    assert (case.verdict, case.blame, case.bundle) == ("race", "code", None)
    assert f"app.py:{marked_line(name)})" in case.location
    assert shared in case.finding.failure.shared_state
    trials = case.finding.calls / len(case.finding.failure.schedule.calls)
    assert case.finding.failures == trials
    assert misuse is None or any(misuse in note for note in case.notes)
    if name == "CheckThenAct":  # Its error quotes a whole input, which is cut in print and whole in the result.
        assert len(case.finding.failure.message) > 2000 > max(map(len, explain_case(case).splitlines()))


@pytest.mark.parametrize(
    "name",
    [
        "OwnBinding",
        "LockedBinding",
        "OutputPerThread",
        "LockedSetUp",
        "StateInLocals",
        "SoundCache",
        "Speaks",
        pytest.param("SpeaksThroughABinding", marks=pytest.mark.slow),
        pytest.param("SpeaksThroughValues", marks=pytest.mark.slow),
        pytest.param("SpeaksUntilItDiffers", marks=pytest.mark.slow),
        pytest.param("Asynchronous", marks=pytest.mark.slow),
        pytest.param("ReturnsAFuture", marks=pytest.mark.slow),
    ],
)
def test_a_correct_twin_is_clean(project, name):
    case = hunt(name)
    assert (case.verdict, case.blame, case.stateful, case.left_out) == ("clean", None, False, ()), case.reason
    assert not any("misuse" in one.reason for one in case.suspects)


@pytest.mark.parametrize(
    ("name", "helping"),
    [
        ("LazySetUp", {LOCK, OWN_OBJECT, "one call before the threads start"}),
        ("lazy_global", {LOCK, "one call before the threads start"}),
    ],
)
def test_only_the_remedies_that_work_are_offered(project, name, helping):
    case = hunt(name, workarounds=True)
    assert {one.name for one in case.workarounds if one.outcome == "helps"} == helping
    assert f"app.py:{marked_line(name)})" in case.location


@pytest.mark.parametrize(("seconds", "passing"), [(0, "unproven"), pytest.param(60, "helps", marks=pytest.mark.slow)])
def test_a_lock_is_not_offered_for_a_buffer_that_escapes_it_however_short_the_trial(
    project, monkeypatch, seconds, passing
):
    monkeypatch.setattr(document, "_WORKAROUND_SECONDS", seconds)
    monkeypatch.setattr(recurrence, "_LEAST_EXPLORING_SECONDS", seconds)
    case = hunt("ReturnsItsBuffer", workarounds=True)
    assert {one.name: one.outcome for one in case.workarounds} == {
        LOCK: "fails",
        "a lock, and a copy of the result made inside it": passing,
        OWN_OBJECT: passing,
    }


def test_the_hammer_alone_finds_a_race(project):
    case = hunt("SharedInput", scenario="values")
    assert (case.verdict, case.blame, case.symptom) == ("race", "code", "wrong-output")


def test_parts_that_differ_between_serial_runs_are_left_out(project):
    case = hunt("WithTimings")
    assert case.verdict == "clean"
    assert set(case.left_out) == {f"result[*].{name}" for name in ("milliseconds", "request", "thread", "trace")}


def test_timestamps_are_left_out(project):
    case = hunt("WithTimestamps", scenario="interleave")
    assert (case.verdict, case.stateful) == ("clean", False)
    assert set(case.left_out) == {f"result[{name!r}]" for name in ("created", "expires", "id", "at")}


def test_a_clock_in_whole_seconds_is_left_out_once_it_has_ticked(project):
    case = hunt("WithAnUptime", scenario="values", time=0.5)
    assert (case.finding, case.left_out) == (None, ("result['uptime']",))


def test_a_wrong_number_that_lasts_is_not_taken_for_a_timing(project):
    case = hunt("SpoilsALibrary")
    assert (case.verdict, case.left_out) == ("race", ())


@pytest.mark.slow
def test_a_timing_that_only_a_slow_call_moves_is_left_out(project):
    case = hunt("WithACoarseTiming", scenario="values")
    assert (case.verdict, case.left_out) == ("clean", ("result['was_slow']",))


def test_an_unguarded_stream_is_a_race_and_the_advice_is_an_object_each(project):
    case = hunt("Streaming", workarounds=True)
    assert (case.verdict, case.blame, case.stateful) == ("race", "code", True)
    assert f"app.py:{marked_line('Streaming')})" in case.location
    assert "self.state (app.py:" in case.notes[0]
    assert "one object per stream" in case.notes[0]
    assert OWN_OBJECT in {one.name for one in case.workarounds if one.outcome == "helps"}


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        ("SoundTrend", ()),
        pytest.param("SoundTrend", "values", marks=pytest.mark.slow),
        pytest.param("CountsRepeats", (), marks=pytest.mark.slow),
        pytest.param("LockedStreaming", (), marks=pytest.mark.slow),
        pytest.param("StreamingInTheClass", (), marks=pytest.mark.slow),
        pytest.param("Streaming", "per-thread", marks=pytest.mark.slow),
    ],
)
def test_a_stateful_callable_that_answers_as_in_a_serial_order_is_clean(project, name, scenario):
    case = hunt(name, scenario=scenario)
    assert (case.verdict, case.stateful, case.left_out) == ("clean", True, ())


@pytest.mark.slow
def test_a_serial_slip_that_no_order_repeats_is_not_taken_for_state(project):
    case = hunt("SlipsNowAndThen", scenario="values")
    assert (case.verdict, case.stateful) == ("serial-fault", False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Streaming", "TrendBesideARace"])
def test_the_hammer_alone_finds_answers_of_no_serial_order(project, name):
    case = hunt(name, scenario="values")
    assert (case.verdict, case.symptom, case.stateful) == ("race", "wrong-output", True)


def test_a_flag_that_follows_the_input_is_state_and_no_bookkeeping(project):
    case = hunt("SeesARise")
    assert (case.stateful, case.left_out) == (True, ())


def test_a_changed_input_is_named_as_misuse(project):
    (project / "late.py").write_text(
        "from app import *\n"
        "class make(SharedInput):\n"
        "    def __call__(self, x):\n"
        "        return self.session.run(None, {'x': np.add(x, 0, out=self.padded)})[0]\n"
    )
    (case,) = ortstress.run("late.py:make", time=1, seed=1, workarounds=False).cases
    assert case.verdict == "race"
    assert any("an input is changed while a run" in note for note in case.notes)


def test_an_object_per_stream_is_a_serial_fault_where_they_share_their_state(project):
    case = hunt("StreamingInTheClass", scenario="per-thread")
    assert (case.verdict, case.stateful, case.blame) == ("serial-fault", True, "code")


def test_a_callable_that_ignores_its_input_proves_nothing(project):
    (case,) = ortstress.run("app.py:IgnoresItsInput", time=1, seed=1).cases
    assert case.verdict == "inconclusive"
    assert "no compared output depends on the inputs" in case.reason
