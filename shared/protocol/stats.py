from pydantic import BaseModel


class WorkerStats(BaseModel):
    """What a worker reports with each heartbeat. The totals count from its start."""

    kv_tokens: int = 0
    kv_used_tokens: int = 0
    generated_tokens_total: int = 0
    preemptions_total: int = 0
    prefilled_tokens_total: int = 0
    """Prompt tokens that were computed."""
    pool_hit_tokens_total: int = 0
    ram_hit_tokens_total: int = 0
    disk_hit_tokens_total: int = 0
    draft_tokens_total: dict[str, int] = {}
    """Guessed tokens that were checked, by their source."""
    draft_hit_tokens_total: dict[str, int] = {}
    pool_tokens: int = 0
    """The cells of running and cached sequences together."""
    ram_bytes: int = 0
    ram_limit_bytes: int = 0
    disk_bytes: int = 0
    disk_limit_bytes: int = 0
    devices: dict[str, int] = {}
    """How many layers each device computes. The output counts as a layer."""
