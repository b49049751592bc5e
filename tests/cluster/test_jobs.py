"""How long a host keeps a job, with the front end's messages handed straight to it."""

import time

import pytest
from serving import wait_until

from nearcube.cluster import jobs as module
from nearcube.cluster.jobs import Jobs, attended_job
from nearcube.errors import UnavailableError


@pytest.fixture
def host():
    jobs = Jobs()
    return jobs, lambda message, job: {"keep_job": jobs.keep, "end_job": jobs.end}[message](job)


def test_a_job_lasts_while_its_front_end_attends_to_it(host, monkeypatch):
    monkeypatch.setattr(module, "TICKS_A_HEARTBEAT", 1)
    jobs, tell = host
    with attended_job(tell) as job:
        begun = jobs.begin(job).heard
        wait_until(lambda: jobs[job].heard > begun, "a heartbeat")
        jobs.begin("orphan").heard = time.monotonic() - module.SILENCE_SECONDS
        wait_until(lambda: "orphan" not in jobs, "the silent job to end")
        jobs.check(job)
    wait_until(lambda: job not in jobs, "the job to end")


def test_a_job_ends_when_its_caller_leaves(host):
    (jobs, tell), left = host, []

    def checkpoint():
        if left:
            raise ConnectionError

    with attended_job(tell, checkpoint) as job:
        jobs.begin(job)
        left.append(True)
        wait_until(lambda: job not in jobs, "the job to end")
        with pytest.raises(UnavailableError):
            jobs.check(job)
