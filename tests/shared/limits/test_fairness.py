import asyncio
import threading

import pytest

from shared.limits.budget import Budget, OverBudget, checkpoint
from shared.limits.fair_semaphore import FairSemaphore
from shared.limits.fair_threads import FairThreadPool
from shared.process.shutdown import cancel_all


def spin(started=None):
    if started:
        started.set()
    while True:
        checkpoint()


async def test_a_key_with_a_long_backlog_neither_fills_the_threads_nor_goes_first():
    lanes, gate, order = FairThreadPool("test", total=2, each=1), threading.Event(), []
    backlog = [asyncio.create_task(lanes.run("a", Budget(), gate.wait)) for _ in range(20)]
    assert await lanes.run("b", Budget(), lambda: "served") == "served"
    gate.set()
    await asyncio.gather(*backlog)

    lanes = FairThreadPool("test", total=1, each=1)
    await asyncio.gather(*(lanes.run(key, Budget(), lambda key=key: order.append(key)) for key in "aaaabc"))
    assert "".join(order) == "aabcaa"


async def test_work_stops_at_its_budget_or_when_nobody_waits_for_it():
    lanes, started = FairThreadPool("test", total=1, each=1), threading.Event()
    with pytest.raises(OverBudget):
        await lanes.run("a", Budget(0.01), spin)
    endless = asyncio.create_task(lanes.run("a", Budget(3600), lambda: spin(started)))
    await asyncio.to_thread(started.wait)
    endless.cancel()
    assert await lanes.run("a", Budget(), lambda: "free again") == "free again"


async def test_a_waiter_that_is_cancelled_as_it_is_admitted_leaks_nothing():
    shares = FairSemaphore(total=10, each=10)
    await shares.take("a", 10, rank=0)
    early, late = (asyncio.create_task(shares.take("a", 10, rank=0)) for _ in range(2))
    await asyncio.sleep(0)
    early.cancel()
    shares.give_back("a", 10)
    late.cancel()
    await asyncio.wait([early, late])
    await shares.take("b", 10, rank=0)
    assert not shares.is_awaited("b")


async def test_two_keys_that_hold_all_cannot_shut_out_those_that_ask_little():
    shares = FairSemaphore(total=128, each=64, reserve=32)
    asks = [("a", 64), ("b", 64), ("a", 1), ("large", 5), *((f"small {n}", 4) for n in range(9))]
    takers = [asyncio.create_task(shares.take(key, amount, rank=0)) for key, amount in asks]
    for _ in range(2):
        await asyncio.sleep(0)
    assert [taker.done() for taker in takers] == [True, True, False, False, *[True] * 8, False]
    await cancel_all(takers)
