"""The two kinds of failure that reach a person."""


class RelayError(Exception):
    """Ends one request. The client reads the message, so it names the cause."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        retry_after_s: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.param = param
        self.code = code
        self.retry_after_s = retry_after_s


class StartupError(Exception):
    """Stops a command. The operator reads it as one line, with no traceback."""


def context_exceeded(context: int, excess: str, param: str) -> RelayError:
    """Agents look for OpenAI's words and code, and then compact their history."""
    message = f"This model's maximum context length is {context} tokens, but {excess}."
    return RelayError(400, message, param=param, code="context_length_exceeded")
