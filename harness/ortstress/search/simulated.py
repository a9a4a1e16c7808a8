"""A case on a real GPU chooses its interleavings on the simulated device, and then tries its find on the GPU."""

from __future__ import annotations

from dataclasses import replace

from ortstress.cases.case import Case
from ortstress.config.providers import PROVIDERS
from ortstress.config.scenarios import LAGGING
from ortstress.protocol.plan import Plan
from ortstress.runtime.installation import located
from ortstress.runtime.simulation.folder import on_own_device
from ortstress.search.plans import hammered


def simulated_twin(case: Case) -> Case:
    """Its workers are its own, so the page protection of the interleaving detector never meets a real driver."""
    provider = located(PROVIDERS["cuda-sim"], case.installation)
    options = {key: value for key, value in case.session.provider_options.items() if key != "device_id"}
    session = replace(case.session, simulator=provider.simulator, provider_options=options)
    return replace(case, provider=provider, session=on_own_device(session, case.installation))


def on_lagging_gpu(simulated: Plan, case: Case) -> Plan:
    """The hammer's nearest plan. The GPU can be made to lag only beside calls that go on."""
    nearest = hammered(simulated, case.feeds).scenario
    scenario = max(LAGGING, key=lambda one: (one.sharing == nearest.sharing, one.inputs == nearest.inputs))
    session = replace(simulated.session, simulator=None, provider_options=case.session.provider_options)
    return replace(simulated, scenario=scenario, session=session, schedule=None)
