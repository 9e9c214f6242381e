"""How long pods and workers wait for each other. All processes of a fleet must use the same values."""

from dataclasses import astuple, dataclass

JOB_TIMEOUT_S = 4 * 3600


@dataclass(frozen=True)
class Timers:
    lease_s: float = 3
    """How long a claim on a job or a batch, and a worker's registration, last without renewal."""
    heartbeat_s: float = 0.25
    """How often a worker renews its leases."""
    distrust_s: float = 6
    """How long a worker declares no lease or pod dead after an outage, in which nobody could renew."""
    pod_ttl_s: float = 10
    """How long a pod's registration lasts. Then its jobs stop, unless it is still subscribed."""
    watchdog_s: float = 1
    """How often a pod renews its registration and looks at its jobs, and an idle worker at its queues."""
    silence_s: float = 3
    """How long a job or the pub/sub connection may be silent before it is doubted."""
    outage_s: float = 30
    """How long running requests wait for Redis to come back."""
    unready_s: float = 2
    """How long a stopping pod goes on accepting requests, so that load balancers can notice."""

    def scaled(self, factor: float) -> "Timers":
        return Timers(*(seconds * factor for seconds in astuple(self)))


TIMERS = Timers()
