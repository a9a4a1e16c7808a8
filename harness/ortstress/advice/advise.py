"""The whole experiment: hunt for races, survey the arrangements, and choose."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from ortstress.advice.choice import choose, nothing_fits, recommend
from ortstress.advice.data import Advice, Goals, ModelAdvice, Recommendation
from ortstress.advice.page import render_page
from ortstress.advice.snippets import cpp_snippet, python_snippet
from ortstress.advice.surprises import explain_surprises
from ortstress.advice.survey import Survey
from ortstress.cases.prepare import LoadFailedError
from ortstress.cases.targets import resolve_targets
from ortstress.config.arrangements import ARRANGEMENTS, SEVERAL_MODELS
from ortstress.config.providers import find_provider
from ortstress.config.settings import Settings
from ortstress.errors import SetupError, UnsupportedError, did_you_mean
from ortstress.protocol.plan import Scenario
from ortstress.protocol.wrappers import Function
from ortstress.results.store import new_run_folder
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.hunt import Hunt
from ortstress.search.jobs import Job, plan_jobs
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.sources import any_is_private

#: Of a model's time: the hunt before the survey, and the closer look at what is about to be recommended.
_HUNT_SHARE, _VOUCH_SHARE = 0.1, 0.1
#: Inputs are sized as for a hunt of this share of it.
_SIZING_SHARE = 0.5
_HUNTED = ("interleave", "values", "shapes", "native", "cold", "intra-op", "per-thread", "cold-process")


def advise(
    asked: Sequence[tuple[str, Settings]],
    settings: Settings,
    goals: Goals,
    arrangements: Sequence[str],
    working: Callable[[str], None],
) -> Advice:
    scenarios = _select(arrangements)
    providers = [find_provider(name) for name in settings.ep]
    if len(providers) > 1:
        raise SetupError("advise compares arrangements on one provider. Give one --ep, and run it again for the next.")
    targets = resolve_targets(asked, settings)
    if wrapper := next((one.name for one in targets if isinstance(one.source, Function)), None):
        raise SetupError(f"advise takes models. `ortstress run {wrapper} --save-inputs DIR` saves samples for yours.")
    with WorkerPool(choose_runtime(settings.ort, settings.python, providers)) as workers:
        jobs = plan_jobs(workers, providers, targets, settings.model_copy(update={"op": (), "shard": None}))
        folder = new_run_folder(settings.out, datetime.now(UTC).isoformat(), private=any_is_private(jobs))
        advice = Advice(
            environment=describe_environment(jobs[0].installation),
            seed=settings.seed,
            threads=settings.threads,
            goals=goals,
        )
        adviser = _Adviser(advice, working)
        seconds = settings.time / (len(jobs) + 0.25 * (len(jobs) > 1))
        try:
            for job in jobs:
                advice.models.append(adviser.on_one_model(job, scenarios, seconds))
            if len(adviser.safe_to_share) > 1:
                advice.models.append(adviser.on_one_process(seconds / 4))
        finally:
            if advice.models:
                advice = replace(advice, page=str(folder / "advice.html"))
                (folder / "advice.json").write_text(json.dumps(asdict(advice), indent=1))
                (folder / "advice.html").write_text(render_page(advice), encoding="utf-8", errors="replace")
            else:
                folder.rmdir()
    return advice


def _select(names: Sequence[str]) -> list[Scenario]:
    known = [one.name for one in ARRANGEMENTS]
    for name in names:
        if name not in known:
            raise SetupError(
                f"There is no arrangement {name!r}.{did_you_mean(name, known)} They are: {', '.join(known)}."
            )
    return [one for one in ARRANGEMENTS if one.name in (names or known)]


class _Adviser:
    def __init__(self, advice: Advice, working: Callable[[str], None]) -> None:
        self._advice, self._working = advice, working
        self.safe_to_share: list[tuple[Job, ModelExperiments]] = []

    def on_one_model(self, job: Job, scenarios: Sequence[Scenario], seconds: float) -> ModelAdvice:
        name, settings, start = job.target.name, job.target.settings, time.monotonic()
        self._working(f"{name}: preparing")
        try:
            case = job.prepare(_SIZING_SHARE * seconds)
        except (UnsupportedError, LoadFailedError) as error:
            why = error.failure.message if isinstance(error, LoadFailedError) else str(error)
            return ModelAdvice(name, job.provider.name, Recommendation(None, f"The model cannot be run here. {why}"))
        experiments = ModelExperiments(job.workers, case, settings.seed)
        hunt = Hunt(
            experiments,
            _HUNTED,
            threads=settings.threads,
            required=(),
            on_scenario=lambda activity: self._working(f"{name}: hunting, {activity}"),
        )
        hunt.spend(_HUNT_SHARE * seconds)
        result = hunt.result()
        if result.verdict == "unsupported" and not result.placement.get(job.provider.ort_name, not result.placement):
            return ModelAdvice(
                name, case.provider.name, Recommendation(None, f"Nothing was measured: {result.reason}.")
            )
        on_gpu = case.session.device == "cuda"
        relevant = [one for one in scenarios if on_gpu or not one.on_gpu or len(scenarios) < len(ARRANGEMENTS)]
        survey = Survey([experiments], relevant, settings.threads)
        for scenario in result.scenarios:
            survey.rule_out(scenario, hunt.setting_of(scenario.name)[1])
        left = (1 - _VOUCH_SHARE) * seconds - (time.monotonic() - start - hunt.overtime)
        advice = self._conclude(name, [job], survey, left, _VOUCH_SHARE * seconds)
        if not any(scenario.failure for scenario in result.scenarios):
            self.safe_to_share.append((job, experiments))
        return replace(advice, inputs=case.inputs)

    def on_one_process(self, seconds: float) -> ModelAdvice:
        jobs, experiments = zip(*self.safe_to_share, strict=True)
        survey = Survey(experiments, SEVERAL_MODELS, self._advice.threads)
        name = f"{' + '.join(job.target.name for job in jobs)} in one process"
        return self._conclude(name, jobs, survey, seconds, _VOUCH_SHARE * seconds)

    def _conclude(
        self, name: str, jobs: Sequence[Job], survey: Survey, seconds: float, vouch_seconds: float
    ) -> ModelAdvice:
        survey.measure(seconds, lambda activity: self._working(f"{name}: {activity}"))
        goals, refused = self._advice.goals, set[str]()
        while True:
            choice = choose(
                [row for row in survey.rows() if not survey.has_failed(row.name) and row.name not in refused], goals
            )
            if choice is None:
                recommendation = nothing_fits(survey.rows())
                break
            chosen, ties = choice
            self._working(f"{name}: a closer look at {chosen.name}")
            if survey.vouch_for(chosen.name, vouch_seconds):
                rows, plan = survey.rows(), survey.plan(chosen.name)
                models = [
                    str(job.target.source) if isinstance(job.target.source, Path) else f"{job.target.name}.onnx"
                    for job in jobs
                ]
                recommendation = replace(
                    recommend(next(row for row in rows if row.name == chosen.name), ties, rows, goals),
                    python=python_snippet(plan, models),
                    cpp=cpp_snippet(plan, models),
                )
                break
            refused.add(chosen.name)
        rows = survey.rows()
        return ModelAdvice(
            name, jobs[0].provider.name, recommendation, explain_surprises(rows), arrangements=tuple(rows)
        )
