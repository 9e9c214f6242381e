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


def drop_frames(error: BaseException | None) -> None:
    """For an error that has been dealt with.

    Its frames hold the whole request, and often a task that holds the error. Python frees such a cycle only
    after some count of new objects, however large it is.
    """
    while error:
        earlier = error.__cause__ or error.__context__
        error.__traceback__ = error.__cause__ = error.__context__ = None
        error = earlier


def context_exceeded(context: int, excess: str, param: str) -> RelayError:
    """Agents look for OpenAI's words and code, and then compact their history."""
    message = f"This model's maximum context length is {context} tokens, but {excess}."
    return RelayError(400, message, param=param, code="context_length_exceeded")
