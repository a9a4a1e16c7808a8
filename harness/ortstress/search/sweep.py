"""A run of very many small cases: each is hunted to its verdict and then forgotten, so that it can stop anywhere."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from ortstress.judge.case import unreached_case
from ortstress.search.campaign import SLACK_SHARE, Campaign, FollowUp, Observer
from ortstress.search.jobs import Job

#: Each case's share where no ``--time`` is given. Its switch points and a turn of each main scenario take about this.
SECONDS_PER_CASE = 1.0
#: How far a case may overrun its share for a verdict.
_MORE_FOR_A_VERDICT = 30.0
#: Under a deadline, it may take only this many more shares from the cases after it.
_MOST_SHARES = 2


def sweep(
    jobs: Sequence[Job],
    seconds: float,
    observer: Observer,
    follow_up: FollowUp,
    on_change: Callable[[], None],
    *,
    is_limited: bool,
) -> bool:
    """Whether every case was reached. ``seconds`` are shared out, and are a deadline too when it ``is_limited``."""
    start, overtime = time.monotonic(), 0.0
    for done, job in enumerate(jobs):
        left = seconds + overtime - (time.monotonic() - start)
        share = max(0.0, left) / (len(jobs) - done)
        slack = min(_MORE_FOR_A_VERDICT, _MOST_SHARES * share) if is_limited else _MORE_FOR_A_VERDICT
        if is_limited and done and left < -SLACK_SHARE * seconds:
            for unreached in jobs[done:]:
                name, needed = unreached.target.name, (seconds - left) / done * len(jobs)
                unreached.result = unreached_case(name, unreached.provider.name, needed)
            return False
        campaign = Campaign([job], share, observer, follow_up, on_change, slack=slack)
        with job.workers.forgetting_new_folders():
            campaign.run()
        job.hunt, job.is_done, overtime = None, True, overtime + campaign.overtime
        on_change()
    return True
