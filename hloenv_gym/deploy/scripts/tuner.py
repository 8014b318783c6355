"""The process that does a run's jobs. Its orders come on stdin, and a record for each job goes to stdout."""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection

import jax

from hloenv_gym.agent.task import Task
from hloenv_gym.deploy import builds, planning
from hloenv_gym.deploy.attempt import compile_ahead
from hloenv_gym.deploy.carrying import carrying, departures_of
from hloenv_gym.deploy.device import Device
from hloenv_gym.deploy.example import Example
from hloenv_gym.deploy.messages import cause_of
from hloenv_gym.deploy.record import Record
from hloenv_gym.deploy.request import Request
from hloenv_gym.deploy.review import Review
from hloenv_gym.deploy.scripts.constants import keep_constants
from hloenv_gym.deploy.scripts.jobs import Job, too_late
from hloenv_gym.deploy.scripts.orders import Orders
from hloenv_gym.deploy.scripts.rounding import Rounding
from hloenv_gym.deploy.search import Search
from hloenv_gym.deploy.wait import limit_for
from hloenv_gym.errors import HloEnvError, InvalidInput, Unsupported
from hloenv_gym.hlo.options import for_code_generation
from hloenv_gym.measure.deadline import EXTRA_SECONDS, extra_seconds
from hloenv_gym.measure.worker import transport
from hloenv_gym.storage import write_atomically
from hloenv_gym.xla.deploy import check_version
from hloenv_gym.xla.platforms import backend_for

_MOST_RUNS = 200  # in which a function runs for as long as it may be searched


def main() -> None:
    results = Connection(os.dup(1), readable=False)
    os.dup2(2, 1)  # an agent may print
    stopping = threading.Event()
    os.environ[EXTRA_SECONDS] = f"{extra_seconds() + float(sys.argv[2]):f}"
    with Device("cpu") as device, contextlib.suppress(KeyboardInterrupt):
        orders = Orders(int(sys.argv[1]), lambda: getattr(device.measurer.worker, "pid", None))
        device.share_cores(jax.device_count())
        device.measurer.start()
        for jobs in orders:
            for name, value in jobs[0].settings:
                jax.config.update(name, value)
            device.follow_jax_config()
            for result in _results(jobs, device, stopping):
                with contextlib.suppress(OSError):  # the program may end at this very moment
                    if not orders.are_over:  # or the pipe would fill up
                        transport.tell(results, result)
                if stopping.is_set():
                    return


def _results(jobs: Sequence[Job], device: Device, stopping: threading.Event) -> Iterator[tuple[Record, str]]:
    leads: dict[object, Record] = {}
    for number, job in enumerate(jobs):
        known = _made_meanwhile(job)
        if job.is_beside and not known:
            with contextlib.suppress(Exception):  # the job itself meets it again
                device.share_cores(job.devices)
                compile_ahead(device.measurer, Rounding(job))
        if job.is_a_foretaste:
            continue
        if known:
            yield known, ""
            continue
        keep_constants(job.untuned, job.arguments)
        structure = job.untuned.outline and job.untuned.outline.structure
        job = replace(job, donor=leads.get(structure, job.donor)) if job.follows else job
        request = job.request and _share_of(job.request, jobs[number:], is_first=not number)
        try:
            record, failure = _outcome(job, request, device, stopping), ""
        except Exception as error:
            record, failure = job.untuned.rejected(cause_of(error)), cause_of(error)
            if job.request and isinstance(error, Unsupported):
                _note_refusal(job, record)
        leads.setdefault(structure, record)
        yield record, failure


def _share_of(whole: Request, jobs: Sequence[Job], *, is_first: bool) -> Request | None:
    """For the first of the jobs that are left, or None if even one plan would overrun the run's limit."""
    now, job = time.monotonic(), jobs[0]
    if whole.budget and not is_first and now - whole.started + job.least_seconds > limit_for(whole.budget):
        return None
    started = whole.started if is_first else now  # the first also waits for this process to start
    if job.follows or not whole.budget:
        return replace(whole, budget=0, started=now, quiet=True)
    # Storing the plan must fit too.
    left = whole.budget - (started - whole.started) - job.untuned.use.compile_seconds / 2
    share = job.weight / sum(each.weight for each in jobs if not each.follows)
    others = sum(each.least_seconds for each in jobs[1:])
    most = _MOST_RUNS * job.weight if whole.objective == "time" else math.inf
    budget = min(share * left, max(left - others, share * left / 2), most)
    return replace(
        whole, budget=max(budget, min(job.least_seconds, whole.budget)), started=started, quiet=True
    )


def _outcome(job: Job, share: Request | None, device: Device, stopping: threading.Event) -> Record:
    if job.request and not share:
        return too_late(job)
    if job.follows and job.donor and not job.donor.report.tuned:
        return job.untuned.rejected(job.donor.report.reason)
    check_version(backend_for("cpu"))
    subject, key, request = Rounding(job), job.untuned.key, job.request
    device.share_cores(subject.devices)
    search = Search(device.measurer, key, subject.source, Review(subject, device), stopping)
    is_doubted = bool(request and job.stored and job.stored.use.is_provisional)  # so it is timed afresh
    earlier = record = None if is_doubted else search.still_valid(job.stored)
    if request and share and not (record and record.request.covers(request)):
        record = _searched(search, replace(job, donor=job.stored) if is_doubted else job, share, earlier)
    assert record
    measured = record.report.measurement
    if measured and measured.fault:
        raise Unsupported(record.report.reason)
    is_the_same = earlier and earlier.fingerprint == record.fingerprint
    seen = measured.relative_difference if measured and subject.difference is None else subject.difference
    difference = earlier.use.difference if earlier and is_the_same else seen
    known = (each.use.plan_seconds for each in (record, job.stored, job.donor) if each)
    use = replace(job.untuned.use, difference=difference, plan_seconds=next(filter(None, known), 0.0))
    record = replace(record, use=use, outline=job.untuned.outline)
    if record.fused and not record.placed:
        plan = device.executable(record.fused)
        record = replace(record, placed=subject.planned(plan)[0], flags=for_code_generation(plan.options))
    if request and not (record.report.tuned or record.report.is_settled):
        if measured and measured.status != "timeout" and measured.fault != "machine":
            _note_refusal(job, record)
    elif request:
        builds.keep(record, key, record)
        _store(job, record)
    elif job.stored and (record.report.tuned or not (measured and measured.disturbance)):
        builds.keep(job.stored, key, record)  # also a refusal, or every run would try again
    if record.report.tuned and (job.arguments is not None or not Example.is_kept(key.program)):
        Example.of(subject.source()).keep(key.program)  # for `plans profile`
    return record


def _note_refusal(job: Job, record: Record) -> None:
    """One that may not stand. Plain runs then neither try again nor advise to, but tuning does."""
    if not (job.stored and job.stored.report.tuned) or record.refutes(job.stored):
        with contextlib.suppress(InvalidInput):
            _store(job, replace(record, use=replace(record.use, is_provisional=True)))


def _store(job: Job, record: Record) -> None:
    if not _made_meanwhile(job):
        write_atomically(job.path, record.to_json())


def _made_meanwhile(job: Job) -> Record | None:
    """By another run, or by an earlier job of this one, which knew less of the function's use."""
    with contextlib.suppress(InvalidInput):
        if job.is_beside and job.path.exists():
            known, use = Record.load(job.path), job.untuned.use
            if known.to_dict() == (job.stored and job.stored.to_dict()) or known.is_outdated:
                return None
            if known.use.is_provisional:
                known = replace(known, use=replace(known.use, seconds=use.seconds, calls=use.calls))
                write_atomically(job.path, known.to_json())
            return known
    return None


def _searched(search: Search, job: Job, share: Request, earlier: Record | None) -> Record:
    """With no time for a search, the donor's plan is carried over, for the donor's objective."""
    assert (whole := job.request)
    agent, asked, donor = planning.agent_of(share), share, job.donor
    may_carry = job.follows or not (share.budget or share.agent)
    if is_carried := bool(may_carry and donor and donor.departures):
        assert donor and donor.departures
        agent = carrying(donor.departures, agent)
        if share.objective == "time":
            asked = replace(share, objective=donor.request.objective)
    tasks: list[Task] = []

    def seen(task: Task) -> planning.Plan:
        tasks.append(task)
        return agent(task)

    _ = search.measurer.description  # which waits for the worker's start
    started = time.monotonic()
    record = search.better(replace(asked, agent=seen), earlier)
    if record is earlier:
        return record
    if not job.is_beside and tasks and (verified := tasks[-1].deadline.first_verified):
        record = replace(record, use=replace(record.use, plan_seconds=verified - started))
    made = replace(record.request, agent=whole.agent)
    has_run_its_course = made.budget >= share.budget and not job.follows
    record = replace(record, request=replace(made, budget=whole.budget) if has_run_its_course else made)
    if record.report.tuned and record.plan and not record.departures:
        with contextlib.suppress(HloEnvError, IndexError):  # then it serves its own program alone
            record = replace(record, departures=departures_of(tasks[-1].problem, record.plan))
    if is_carried and record.report.tuned and donor:
        is_the_donor_s = all(
            (record.departures or {}).get(stage) == (donor.departures or {})[stage]
            for stage in ("rewrites", "regions")
        )
        reason = "; ".join(filter(None, ["carried over" * is_the_donor_s, record.report.reason]))
        record = replace(record, report=replace(record.report, reason=reason))
    return record


if __name__ == "__main__":
    main()
