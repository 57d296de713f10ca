"""The exceptions that do not indicate a bug."""


class UserError(ValueError):
    """Invalid input. The message names the cause and the remedy; a command prints only that."""


class Interrupted(KeyboardInterrupt):
    """Training received SIGINT or SIGTERM, and has saved a checkpoint."""

    def __init__(self, signal: int, step: int | None) -> None:
        super().__init__(f"Stopped and saved at step {step or 0:,}. The same command resumes.")
        self.signal = signal
