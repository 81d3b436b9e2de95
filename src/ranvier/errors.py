"""The error that a user can mend by changing a file or an option."""


class InputError(ValueError):
    """A table, a model file or an option cannot be used. The message names the cause and the way out."""
