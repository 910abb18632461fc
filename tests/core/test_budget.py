import asyncio
import random

import pytest

from funcyard_core.byte_budget import ByteBudget


async def ask(budget, size, beside=None):
    """A claim, and the task that ends when it has been granted."""
    claim = budget.claim(beside)
    task = asyncio.create_task(claim.take(size))
    await asyncio.sleep(0)
    return claim, task


async def granted(*asked):
    await asyncio.sleep(0)
    return [task.done() for _, task in asked]


async def test_a_value_over_the_budget_runs_alone_and_is_not_passed_over():
    budget = ByteBudget(100)
    first, huge, last = [await ask(budget, size) for size in (40, 900, 40)]
    assert await granted(first, huge, last) == [True, False, False]
    first[0].release()
    assert await granted(huge, last) == [True, False]
    huge[0].release()
    assert await granted(last) == [True]


async def test_small_values_pass_a_large_one_up_to_a_quarter_of_the_budget():
    budget = ByteBudget(100)
    asked = [await ask(budget, size) for size in (900, 20, 20, 5)]
    assert await granted(*asked) == [True, True, False, True]
    asked[1][0].release()
    assert await granted(asked[2]) == [True]


async def test_a_claim_is_as_old_as_its_first_request():
    budget = ByteBudget(100)
    early = budget.claim()
    running = await ask(budget, 900)
    waiting = asyncio.create_task(early.take(900))
    assert await granted(running, (early, waiting)) == [True, False]
    early.release()
    with pytest.raises(asyncio.CancelledError):
        await waiting


@pytest.mark.parametrize("seed", range(20))
async def test_calls_that_ask_again_while_they_hold_all_finish_within_the_bound(seed):
    budget, chance, held = ByteBudget(100), random.Random(seed), {}

    async def call(index):
        trigger = budget.claim()
        inputs = budget.claim(beside=trigger)
        for claim in (trigger, inputs, inputs):
            await claim.take(size := chance.choice((1, 10, 30, 90)))
            held[index] = held.get(index, 0) + size
            assert sum(held.values()) - max(held.values()) <= 125
            for _ in range(chance.randrange(4)):
                await asyncio.sleep(0)
        del held[index]
        inputs.release()
        trigger.release()

    await asyncio.wait_for(asyncio.gather(*map(call, range(20))), 30)
