"""Which releases of ORT have a bundle's failure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.version import Version

from ortstress.cases.prepare import LoadFailedError
from ortstress.errors import SetupError, UnsupportedError
from ortstress.followup.bundle.read import Bundle
from ortstress.followup.bundle.revive import Where, revive
from ortstress.followup.recurrence import FIRST_LOOK, look_for
from ortstress.followup.workarounds import as_workaround
from ortstress.judge.golden import misplacement
from ortstress.judge.recurrence import Recurrence
from ortstress.results.records import Workaround
from ortstress.runtime.installer import installable_versions
from ortstress.runtime.pool import WorkerPool

#: The oldest release that the worker supports.
OLDEST = Version("1.16")
#: A release may have the failure at a lower rate, so each is given several times what the known rate asks for.
_MARGIN = 4
_LEAST_SECONDS = 3.0

State = Literal["bad", "good", "skipped"]


@dataclass(frozen=True)
class Probe:
    version: str
    state: State
    evidence: str


@dataclass(frozen=True)
class Bisection:
    package: str
    #: The first and the last of the run of bad releases that the bundle's own belongs to, and the good ones around it.
    first_bad: str | None = None
    last_bad: str | None = None
    first_fixed: str | None = None
    #: None when no older release could be tested, so that the defect may be older than ``first_bad``.
    last_good: str | None = None
    tested: list[Probe] = field(default_factory=list)
    skipped: list[Probe] = field(default_factory=list)


def bisect(
    bundle: Bundle, releases: Sequence[Version], seconds: float, seed: int, report: Callable[[Probe], None]
) -> Bisection:
    *base, pinned = bundle.ort_requirements()  # The last is the plugin's, when there is one.
    package, _, own = pinned.partition("==")
    found_on = Version(own)
    # A plugin has version numbers of its own.
    known = sorted(releases) or installable_versions(package, Version("0") if base else OLDEST)
    probes: dict[Version, Probe] = {}

    def probe(version: Version) -> State:
        if version not in probes:
            probes[version] = _probe(bundle, " ".join([*base, f"{package}=={version}"]), str(version), seconds, seed)
            report(probes[version])
        return probes[version].state

    result, start = Bisection(package), found_on
    if probe(found_on) == "skipped":  # A source build, say: the nearest release with the failure stands in.
        before, after = [one for one in known if one < found_on], [one for one in known if one > found_on]
        start = next((one for one in (*before[-1:], *after[:1]) if probe(one) == "bad"), found_on)
    if probe(start) == "bad":
        first_bad, last_good = boundary([one for one in reversed(known) if one < start], probe)
        last_bad, first_fixed = boundary([one for one in known if one > start], probe)
        result = Bisection(
            package,
            str(first_bad or start),
            str(last_bad or start),
            str(first_fixed) if first_fixed else None,
            str(last_good) if last_good else None,
        )
    ordered = [probes[version] for version in sorted(probes)]
    return replace(
        result,
        tested=[one for one in ordered if one.state != "skipped"],
        skipped=[one for one in ordered if one.state == "skipped"],
    )


def boundary(away: Sequence[Version], probe: Callable[[Version], State]) -> tuple[Version | None, Version | None]:
    """Going away from a bad release: the last that is bad too, and the first that is good."""
    remaining, last_bad, first_good = list(away), None, None
    while remaining:
        middle = len(remaining) // 2
        state = probe(remaining[middle])
        if state == "bad":
            last_bad, remaining = remaining[middle], remaining[middle + 1 :]
        elif state == "good":
            first_good, remaining = remaining[middle], remaining[:middle]
        else:
            del remaining[middle]
    return last_bad, first_good


def _probe(bundle: Bundle, requirement: str, version: str, seconds: float, seed: int) -> Probe:
    try:
        _, recurrence = _look_in(bundle, requirement, seconds, seed)
    except LoadFailedError as error:
        return Probe(version, "bad", f"loading the model fails: {error.failure.message}")
    except (SetupError, UnsupportedError) as error:
        return Probe(version, "skipped", " ".join(str(error).split()))
    if recurrence is None:
        return Probe(version, "good", "the model loads")
    if recurrence.outcome == "other":
        return Probe(version, "skipped", f"it fails in another way: {recurrence.reason}")
    if recurrence.outcome == "unproven":
        return Probe(version, "skipped", f"{recurrence.reason}; give more --time")
    return Probe(version, "bad" if recurrence.outcome == "same" else "good", recurrence.reason)


def _look_in(bundle: Bundle, requirement: str, seconds: float, seed: int) -> tuple[str, Recurrence | None]:
    """The version, and what showed there: None when the failure was in loading the model, and it loads."""
    where, known = Where(ort=requirement), bundle.manifest.finding
    with WorkerPool(where.runtime(bundle)) as workers:
        finding = revive(bundle, workers, where, seed)
        if bundle.manifest.loading_fails:
            return finding.environment.onnxruntime, None
        golden = finding.experiments.golden(finding.plan.session)
        session, subject = finding.plan.session, [bundle.manifest.operator or ""]
        if not golden.serial_failure and (
            why := misplacement(golden.report, session.provider, session.helpers, subject)
        ):
            raise UnsupportedError(why)
        least = min(seconds / 2, max(_LEAST_SECONDS, _MARGIN * FIRST_LOOK * (known.seconds_to_failure or 0)))
        recurrence = look_for(known, finding.experiments, finding.plan, least=least, most=seconds)
    return finding.environment.onnxruntime, recurrence


def try_newest_release(bundle: Bundle, seconds: float, seed: int) -> Workaround:
    unpinned = " ".join(requirement.partition("==")[0] for requirement in bundle.ort_requirements())
    try:
        version, recurrence = _look_in(bundle, unpinned, seconds, seed)
    except (SetupError, UnsupportedError) as error:
        return Workaround("the newest release", "untried", " ".join(str(error).split()))
    assert recurrence is not None
    return as_workaround(f"the newest release ({version})", recurrence)
