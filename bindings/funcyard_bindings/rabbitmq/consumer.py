"""What becomes of each message that a listener is given."""

import asyncio
import contextlib

from funcyard_bindings.contract import Binding, BindingContext, Invoker
from funcyard_bindings.delivery.policy import MAX_ATTEMPTS
from funcyard_bindings.delivery.running import Running, pause
from funcyard_bindings.options import lease_s, required
from funcyard_bindings.payloads import is_binary
from funcyard_bindings.rabbitmq.broker import Broker
from funcyard_bindings.rabbitmq.copies import Copies
from funcyard_bindings.rabbitmq.deliveries import MOST_RETURNS, Deliveries, Job
from funcyard_bindings.rabbitmq.subscription import Outcome
from funcyard_core.errors import SourceUnavailable


class Consumer:
    def __init__(
        self, binding: Binding, context: BindingContext, prefetch: int, invoker: Invoker
    ) -> None:
        queue = required(binding, "queueName")
        self._binary, self._lease_s = is_binary(binding), lease_s(context)
        self._invoker, self._running = invoker, Running(invoker)
        # Its own connections, since a host may listen anew while an earlier listener drains. Copies
        # have the second, as a broker that is short of memory stops reading from a publisher.
        self._consuming = Broker(binding, context, raw=True)
        self._publishing = Broker(binding, context, raw=True)
        self._copies = Copies(self._publishing, queue)
        self._deliveries = Deliveries(
            self._consuming, queue, prefetch, self._lease_s, self._running, self._start
        )
        self._replacing = asyncio.Lock()

    async def listen(self) -> None:
        async with contextlib.aclosing(self._publishing), contextlib.aclosing(self._consuming):
            await self._running.repeat(self._deliveries.step, self._deliveries.unsettled)
            await self._deliveries.close()

    def _start(self, job: Job) -> None:
        # A task of our own: the library cancels its tasks when the connection is lost.
        self._running.start(self._handle(job))

    async def _handle(self, job: Job) -> None:
        try:
            if job.message.returns >= MOST_RETURNS and await self._replace(job):
                return
            if self._replacing.locked():
                # A job that ends this instance must not come between a copy and its settlement.
                async with self._replacing:
                    pass
            if outcome := await self._run(job):
                await self._deliveries.settle(job, outcome)
        finally:
            self._deliveries.forget(job)

    async def _replace(self, job: Job) -> bool:
        """Put a copy in the place of a message that is nearing its queue's delivery limit."""
        async with self._replacing:
            try:
                await self._copies.requeue(job.message, job.message.failures)
            except SourceUnavailable as error:
                self._running.warn(f"A message nears its queue's delivery limit. {error}")
                return False
            try:
                await job.subscription.settle(job.message.tag, Outcome.DONE)
            except SourceUnavailable as error:
                self._running.warn(f"A message and its copy may both run. {error}")
            return True

    async def _run(self, job: Job) -> Outcome | None:
        """None if the message has gone to another instance meanwhile."""
        message = job.message
        if self._invoker.stopping.is_set():
            return Outcome.HANDED_BACK
        if message.failures >= MAX_ATTEMPTS:  # it waits for the poison queue to take it
            return await self._failed(job, message.failures)
        if (await self._invoker.run(message.event(self._binary))).succeeded:
            return Outcome.DONE
        return await self._failed(job, message.failures + 1)

    async def _failed(self, job: Job, failures: int) -> Outcome | None:
        """While nothing takes its copy the message stays here: a hand-back counts as a delivery."""
        stopping = self._invoker.stopping
        while await self._deliveries.still_ours(job):
            try:
                return await self._copies.after_failure(job.message, failures)
            except SourceUnavailable as error:
                self._running.warn(f"A failed message stays in its queue. {error}")
            await pause(self._lease_s / 5, stopping)
            if failures >= MAX_ATTEMPTS and job.subscription.loss is None:
                # Its own queue may still take it, and then it gives up its place to others.
                with contextlib.suppress(SourceUnavailable):
                    await self._copies.requeue(job.message, failures)
                    return Outcome.DONE
            if stopping.is_set():
                return Outcome.HANDED_BACK
        return None
