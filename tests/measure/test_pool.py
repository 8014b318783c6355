"""How jobs are spread. These jobs measure nothing, so no worker process starts."""

import queue
import random
import threading

import pytest

from hloenv_gym.errors import InvalidInput, WorkerCrash
from hloenv_gym.measure.machine import usable_cores
from hloenv_gym.measure.measurer import Measurer
from hloenv_gym.measure.pool import Pool, WorkerLost
from hloenv_gym.measure.records import Settings


def pool_of(count):
    return Pool([Measurer() for _ in range(count)])


def in_step(count):
    """A job that needs `count` measurers at once, and tells which one it had."""
    barrier = threading.Barrier(count, timeout=60)

    def job(measurer, item):
        barrier.wait()
        return item, measurer

    return job


def test_keys_return_to_their_measurers_in_later_calls():
    pool, keys = pool_of(4), list("abcd")
    homes = dict(pool.map(in_step(4), keys, affinity=str))
    rng = random.Random(0)
    for count in (1, 2, 3, 4) * 5:
        chosen = rng.sample(keys, count)
        assert dict(pool.map(in_step(count), chosen, affinity=str)) == {key: homes[key] for key in chosen}


def test_a_measurer_finishes_its_own_key_first():
    served = set(pool_of(2).map(in_step(2), "aabbabab", affinity=str))
    assert sorted(key for key, _ in served) == ["a", "b"]


def test_idle_measurers_take_over_work():
    pool = pool_of(3)
    assert {measurer for _, measurer in pool.map(in_step(3), "aaaaaa", affinity=str)} == set(pool.measurers)


@pytest.mark.parametrize("seed", range(20))
def test_every_item_gives_one_result_whatever_is_lost(seed):
    rng, pool = random.Random(seed), pool_of(4)
    lives = {measurer: rng.randrange(8) for measurer in rng.sample(pool.measurers, 2)}

    def job(measurer, item):
        if lives.get(measurer) == 0:
            raise WorkerLost("gone")
        if measurer in lives:
            lives[measurer] -= 1
        return item

    for affinity in (lambda item: item % 7, None, lambda item: item % 7):
        items = list(range(rng.randrange(40)))
        assert sorted(pool.map(job, items, affinity)) == items


def test_a_job_lost_after_the_others_ran_out_of_work_is_still_done():
    pool, is_other_done = pool_of(2), threading.Event()
    doomed, survivor = pool.measurers

    def job(measurer, item):
        if measurer is doomed:
            is_other_done.wait(60)
            raise WorkerLost("gone")
        return item

    results = pool.map(job, [1, 2])
    first = next(results)
    is_other_done.set()
    assert sorted([first, *results]) == [1, 2]
    assert pool.measurers == [survivor]


@pytest.mark.parametrize(("count", "cause", "left"), [(2, "every worker was lost", 0), (5, "in a row", 2)])
def test_losses_end_in_an_error(count, cause, left):
    def job(measurer, item):
        raise WorkerLost("gone")

    pool = pool_of(count)
    with pytest.raises(WorkerCrash, match=cause):
        list(pool.map(job, [1]))
    assert len(pool.measurers) == left


def test_an_error_reaches_the_caller_and_the_pool_still_works():
    pool, started = pool_of(1), []

    def job(measurer, item):
        started.append(item)
        raise queue.Empty

    with pytest.raises(queue.Empty):
        list(pool.map(job, range(5)))
    assert started == [0]
    assert list(pool.map(lambda measurer, item: item, range(5))) == list(range(5))


def test_stopping_starts_no_more_jobs():
    pool = pool_of(1)
    assert list(pool.map(lambda measurer, item: pool.stopping.set() or item, range(5))) == [0]


def test_keep_alike_keeps_the_commonest_machine(capsys):
    pool = pool_of(3)
    for measurer, machine in zip(pool.measurers, ["old", "new", "new"]):
        measurer.description = machine, "0.1"
    expected = pool.measurers[1:]
    pool.keep_alike()
    assert pool.measurers == expected
    assert "left out: 1" in capsys.readouterr().err


@pytest.mark.parametrize(("threads", "jobs"), [(1, 0), (1, len(usable_cores()) + 1), ("all", 2)])
def test_workers_need_their_own_cores(threads, jobs):
    with pytest.raises(InvalidInput, match="jobs must be"):
        Pool.local(Settings(threads=threads), jobs)
