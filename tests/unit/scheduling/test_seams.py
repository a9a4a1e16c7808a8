"""A new subject, its scheduler and a new strategy, all in this one file, get the engine and the judge as they are."""

import functools
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ortstress.judge.steps import Conditions
from ortstress.protocol.evidence import Failure, GoldenReport
from ortstress.protocol.plan import EXPLORER, HAMMER, Plan, Scenario, SessionSpec
from ortstress.protocol.requests import Experiment, SubjectSpec
from ortstress.protocol.schedules import Choice, Schedule, Stop
from ortstress.protocol.vitals import Vitals
from ortstress.search.experiments import Experiments, GoldenRuns, Setting
from ortstress.search.hunt import Hunt
from ortstress.worker.engine.callers import Step
from ortstress.worker.engine.explorer import explore
from ortstress.worker.engine.golden import SerialRuns
from ortstress.worker.engine.hammer import hammer
from ortstress.worker.engine.subject import Subject
from ortstress.worker.scheduling.scheduler import Attempt, Batch

SWITCH_POINTS = [Stop("line", False, place, 0) for place in range(2)]


class CorrectEcho:
    def steps(self, number):
        """A call, which can be stopped at each ``yield``."""
        yield SWITCH_POINTS[0]
        yield SWITCH_POINTS[1]
        return number

    def __call__(self, number):
        return run_to(None, self.steps(number))


class RacyEcho(CorrectEcho):
    def steps(self, number):
        yield SWITCH_POINTS[0]
        self.kept = number
        yield SWITCH_POINTS[1]
        return self.kept


def run_to(stop, call):
    """The answer, or None if the call came to the stop first."""
    try:
        while next(call) != stop:
            time.sleep(0)  # Lets another thread in.
    except StopIteration as end:
        return end.value
    return None


class ToySubject(Subject):
    def __init__(self, kind, asked):
        heartbeat = SimpleNamespace(vitals=Vitals(), counters=[], step=lambda: None, expect=lambda seconds: None)
        super().__init__(asked, heartbeat)
        self.kind, serial = kind, SerialRuns(heartbeat, lambda error: Failure("error", str(error)))
        self.right = dict(serial.stream(serial.open(kind), range(4)))
        self.steps = {n: Step(n, n, lambda seen, n=n: seen == self.right[n], 0.0) for n in self.right}
        self.timing = serial.timing

    def open(self, number, *, profile):
        return self.kind()

    def call(self, instances, thread):
        return instances[0]

    def explain(self, number, outcome):
        return Failure("wrong-output", f"{outcome} is not {self.right[number]}", input=number)

    def exploring(self, search):
        return search(ToyScheduler(self))


def last_line_first(workload, stops):
    """The toy strategy."""
    yield Batch([workload.stopped_at(stop) for stop in reversed(stops)], progress=1)


class ToyScheduler:
    def __init__(self, subject):
        self.subject, self.calls = subject, 0

    def strategies(self):
        return [functools.partial(last_line_first, Schedule.of_two((), 0, 1), SWITCH_POINTS)]

    def attempt(self, schedules, *, is_routine=False):
        schedule, instance, answers = schedules[0], self.subject.kind(), {}
        tasks = [instance.steps(call.input) for call in schedule.calls]
        for choice in (*schedule.choices, *map(Choice, range(len(tasks)))):
            if answers.get(choice.task) is None:
                answers[choice.task] = run_to(choice.until, tasks[choice.task])
        self.calls += len(tasks)
        sent = [(call.input, answers[task]) for task, call in enumerate(schedule.calls)]
        wrong = [self.subject.explain(*one) for one in sent if not self.subject.steps[one[0]].check(one[1])]
        return [Attempt(schedule, True, next(iter(wrong), None))]

    def repeat(self, schedule, most):
        return self.attempt([schedule])

    def explained(self, attempt):
        return Failure("wrong-output", attempt.failure.message, schedule=attempt.schedule)

    def fitted(self, schedule):
        return schedule

    def one_at_a_time(self, workload, number):
        return self.attempt([workload.in_order([number % 2])])[0].failure


class ToyExperiments(Experiments):
    name, ep, conditions = "toy", "cpu", Conditions(2, under_the_gil=True)

    def __init__(self, kind):
        super().__init__(None, 1)
        self.kind = kind

    def scenarios(self, names):
        return [Scenario(name, "", {"values": HAMMER, "interleave": EXPLORER}[name]) for name in names]

    def deciding(self):
        return ["values"]

    def lay_out(self, scenario, threads):
        return Setting(self, Plan(scenario, SessionSpec("toy"), threads))

    def begin(self, plan):
        return Setting(self, plan)

    def golden(self, session):
        return GoldenRuns(GoldenReport(4), "")

    def allow_rounding(self, difference):
        raise AssertionError("whole numbers do not round")

    def described(self, case, golden, failed_on):
        return case

    def experiment(self, plan, seconds):
        return Experiment(SubjectSpec(), plan, 1, seconds)

    def carry_out(self, experiment, *, fresh):
        detector = explore if experiment.plan.scenario.detector.chooses_schedules else hammer
        return replace(detector(ToySubject(self.kind, experiment)), fresh_worker=fresh)


@pytest.mark.parametrize(
    ("kind", "scenario", "verdict"),
    [(RacyEcho, "values", "race"), (RacyEcho, "interleave", "race"), (CorrectEcho, "interleave", "clean")],
)
def test_a_toy_subject_and_a_toy_strategy_get_a_verdict(kind, scenario, verdict):
    hunt = Hunt(ToyExperiments(kind), [scenario], threads=4, required=[scenario])
    hunt.spend(60)
    case = hunt.result()
    assert case.verdict == verdict, case.reason
    assert bool(case.finding and case.finding.schedule) == ((scenario, verdict) == ("interleave", "race"))
    assert not case.finding or (case.finding.control.failures, case.finding.episodes >= 2) == (0, True)
