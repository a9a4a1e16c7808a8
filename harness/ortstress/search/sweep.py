"""A run of very many small cases: each is hunted to its verdict and then forgotten, so that it can stop anywhere."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ortstress.judge.case import unreached_case
from ortstress.search.budget import Budget
from ortstress.search.campaign import Campaign, Staff
from ortstress.search.jobs import Job


def sweep(jobs: Sequence[Job], budget: Budget, staff: Staff) -> bool:
    """Whether every case was reached."""
    start, overtime = time.monotonic(), 0.0
    for done, job in enumerate(jobs):
        spent = time.monotonic() - start - overtime
        if done and budget.is_used_up(spent):
            for unreached in jobs[done:]:
                unreached.result = unreached_case(
                    unreached.target.name, unreached.provider.name, spent / done * len(jobs)
                )
            return False
        campaign = Campaign([job], budget.part_of_sweep(spent, len(jobs) - done), staff)
        with job.workers.forgetting_new_folders():
            campaign.run()
        job.hunt, job.is_done, overtime = None, True, overtime + campaign.overtime
        staff.on_change()
    return True
