from pydantic import BaseModel


class WorkerStats(BaseModel):
    """What a worker reports with each heartbeat. The totals count from its start."""

    kv_tokens: int = 0
    kv_used_tokens: int = 0
    generated_tokens_total: int = 0
    preemptions_total: int = 0
