"""A scarce thing, such as memory or threads, of which no key can take all."""

import asyncio
import bisect
import itertools
from collections import Counter
from dataclasses import dataclass, field

_RESERVE_SHARES = 8


@dataclass(order=True)
class _Waiter:
    rank: float
    arrival: int
    amount: int = field(compare=False)
    admitted: asyncio.Future[None] = field(compare=False)


class FairSemaphore:
    """A semaphore with a limit for each tenant. Tenants that wait are served in turns."""

    def __init__(self, total: int, each: int, reserve: int = 0) -> None:
        """`reserve` lies beyond `total`, for tenants that hold little, so that a few cannot shut them out."""
        self.each = each
        self._reserve = reserve
        self._free = total
        self._held: Counter[str] = Counter()
        self._waiters: dict[str, list[_Waiter]] = {}
        """The tenant that was served longest ago comes first."""
        self._arrivals = itertools.count()

    async def take(self, tenant: str, amount: int, rank: float) -> None:
        """Of one tenant's waiters, the lowest `rank` goes first. `amount` must be at most `each`."""
        waiter = _Waiter(rank, next(self._arrivals), amount, asyncio.get_running_loop().create_future())
        bisect.insort(self._waiters.setdefault(tenant, []), waiter)
        self._admit()
        try:
            await waiter.admitted
        except asyncio.CancelledError:
            self.give_back(tenant, 0 if waiter.admitted.cancelled() else amount)
            raise

    def give_back(self, tenant: str, amount: int) -> None:
        self._free += amount
        self._held[tenant] -= amount
        if not self._held[tenant]:
            del self._held[tenant]
        self._admit()

    def waiting(self, tenant: str) -> int:
        return len(self._waiters.get(tenant, ()))

    def is_awaited(self, holder: str) -> bool:
        """Whether someone waits who could use what this tenant holds."""
        return any(t == holder or waiters[0].amount > self._free for t, waiters in self._waiters.items())

    def _room_for(self, tenant: str) -> int:
        held = self._held[tenant]
        in_reserve = min(self._free + self._reserve, self._reserve // _RESERVE_SHARES - held)
        return max(min(self._free, self.each - held), in_reserve)

    def _admit(self) -> None:
        tenants = list(self._waiters)
        for tenant in tenants:
            waiters = self._waiters[tenant]
            waiters[:] = [waiter for waiter in waiters if not waiter.admitted.cancelled()]
            if waiters and waiters[0].amount <= self._room_for(tenant):
                first = waiters.pop(0)
                self._free -= first.amount
                self._held[tenant] += first.amount
                first.admitted.set_result(None)
                self._waiters[tenant] = self._waiters.pop(tenant)
                tenants.append(tenant)
            elif not waiters:
                del self._waiters[tenant]
