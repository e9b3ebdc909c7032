"""What bigcluster raises and warns about."""


class InputError(ValueError):
    """A mistake that the user can mend. Its message is one line that names the cause."""


class Outage(InputError):
    """Storage or a cluster failed. The job itself is sound, so its checkpoint is worth keeping."""


class DataWarning(UserWarning):
    """Something about the data that leaves the result valid but may surprise."""
