"""The error for a task or a model that the prover cannot take."""

from pellucid.core.errors import InputError


class Unprovable(InputError):
    """Its message is the cause alone. Whoever chooses the method adds the next best."""
