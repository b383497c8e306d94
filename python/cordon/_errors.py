class CordonError(Exception):
    """cordon could not do what was asked."""


class ProgramMissing(CordonError):
    """The program `cordon` was not found."""


class Refused(CordonError):
    """A tool rule, a hook or a human refused the call. The sandbox goes on."""


class SandboxEnded(CordonError):
    """The sandbox is gone. Its changes are kept."""


class LimitReached(SandboxEnded):
    """The sandbox reached the limit that `limit` names, and was ended."""

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit
