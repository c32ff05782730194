"""`typing.override`, which Python 3.11 lacks. Its backport takes longer to import than a small model does to solve."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import override as override
else:

    def override(method):
        """Marks a method that overrides another. Only a type checker reads it."""
        return method
