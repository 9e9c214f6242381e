"""What becomes of the parts of a message that are not for the model as they stand."""

_BILLING_LINE = "x-anthropic-billing-header:"


def without_billing_line(system: str) -> str:
    """Claude Code opens its system prompt with a line that keeps changing, which would defeat the cache."""
    return system.partition("\n")[2] if system.startswith(_BILLING_LINE) else system
