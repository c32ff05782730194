"""The ways in which a call can fail. The command line turns each into its exit status."""

from typing import Any

INTERNAL = 4
"""The exit status of a fault in this package."""


class VerishieldError(Exception):
    """Base of every error that this package raises on purpose."""

    exit_status = 2


class InputError(VerishieldError, ValueError):
    """A model, shield, table or argument is wrong. The message names the place and the cause."""


class MismatchError(InputError):
    """The environment started or moved where the shield guarantees nothing."""


class InfeasibleError(VerishieldError):
    """No policy is as safe as the budget asks. `bounds` is the `RiskBounds` that shows it."""

    exit_status = 1

    def __init__(self, message: str, bounds: Any = None) -> None:
        super().__init__(message)
        self.bounds = bounds


class UndecidedError(VerishieldError):
    """A limit on time, size or memory was reached. Nothing is claimed about the model."""

    exit_status = 3


class CertificateError(VerishieldError):
    """The checker rejected what synthesis produced. That is a bug here, and the result is withheld."""

    exit_status = INTERNAL
