"""The exceptions that the library raises."""


class ShapeError(RuntimeError, ValueError):
    """Shapes do not fit an operation. PyTorch raises either base class for this, so both catch it."""


class DTypeError(RuntimeError, TypeError):
    """An element type does not fit an operation."""


class TraceError(RuntimeError):
    """A function does something that a compiled program could not repeat."""


def index_error(what: str, index: int, size: int) -> IndexError:
    """The error for a bad index, worded alike whether eager or compiled code found it."""
    return IndexError(f"{what}: index {index} is out of range for size {size}")
