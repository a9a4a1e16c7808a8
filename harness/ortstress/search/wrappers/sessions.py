"""A session that a wrapper opened, tested without the wrapper, on the feeds that it was sent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortstress.cases.targets import Target
from ortstress.config.providers import Provider, find_provider
from ortstress.errors import SetupError
from ortstress.judge.case import unsupported_case
from ortstress.protocol.plan import CAPABILITY, CUDA, DEVICE_COUNT, Plan, SessionSpec
from ortstress.protocol.wrappers import RecordedSession
from ortstress.results.records import CaseResult
from ortstress.runtime.simulation.folder import on_own_device
from ortstress.search.budget import Budget
from ortstress.search.campaign import Campaign, Staff
from ortstress.search.experiments import Experiments, FollowUp
from ortstress.search.jobs import Job, plan_jobs
from ortstress.search.model_experiments import prepare_model

#: The ways in which a wrapper's threads can meet in a session.
_SCENARIOS = ("interleave", "values", "shapes", "intra-op")


class Quiet:
    def working(self, case: str, activity: str) -> None:
        pass

    def finished(self, result: CaseResult) -> None:
        pass


def device_of(wrapper: Job) -> SessionSpec | None:
    """The simulated one, if that was asked for."""
    if not wrapper.provider.is_simulated:
        return None
    settings = wrapper.target.settings
    hardware = {key: value for key, value in settings.ep_option.items() if key in (CAPABILITY, DEVICE_COUNT)}
    libraries = tuple(str(one.absolute()) for one in settings.custom_ops if one.is_file())
    return on_own_device(
        replace(wrapper.provider.session("", {}, hardware), custom_ops=libraries), wrapper.installation
    )


def provider_of(wrapper: Job, recorded: RecordedSession) -> Provider:
    is_simulated = wrapper.provider.is_simulated and recorded.spec.provider == CUDA
    return wrapper.provider if is_simulated else find_provider(recorded.spec.provider)


def hunt_alone(
    wrapper: Job, recorded: RecordedSession, dead_inputs: Sequence[str], budget: Budget, follow_up: FollowUp
) -> CaseResult:
    """``dead_inputs`` names the scenarios that let an input die as the wrapper does."""
    spec, own = recorded.spec, wrapper.target.settings
    provider, libraries = provider_of(wrapper, recorded), tuple(map(Path, spec.custom_ops))
    hardware = device.provider_options if provider.is_simulated and (device := device_of(wrapper)) else {}
    if not recorded.feed_count:
        return unsupported_case(recorded.name, provider.name, "it took no feed that could be recorded")
    scenarios = (*_SCENARIOS, *["async"] * recorded.runs_async, *dead_inputs)
    changes = {"inputs": Path(recorded.feeds), "option": spec.options, "ep_option": spec.provider_options | hardware}
    plain: dict[str, object] = {
        "shape": {},
        "in_place": {},
        "op": (),
        "shard": None,
        "save_inputs": None,
        "compare": None,
    }
    settings = own.model_copy(update={**changes, **plain, "custom_ops": libraries, "scenario": scenarios})
    unasked = {one.resolve() for one in libraries} - {one.resolve() for one in own.custom_ops}

    def document(experiments: Experiments, plan: Plan, case: CaseResult) -> CaseResult:
        if not unasked:
            return follow_up(experiments, plan, case)
        note = f"there is no bundle, as it would hold your library; --custom-ops {min(unasked)} allows that"
        return replace(case, notes=(*case.notes, note))

    try:
        (job,) = plan_jobs(wrapper.workers, [provider], [Target(recorded.name, Path(spec.model), settings)], settings)
        Campaign([job], budget, Staff(prepare_model, document, Quiet())).run()
    except SetupError as error:  # The wrapper did load it, so this is a limit of ours, and no fault of the user's.
        return unsupported_case(recorded.name, provider.name, str(error))
    assert job.result is not None
    return job.result
