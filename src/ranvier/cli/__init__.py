"""The `ranvier` command. Anything heavy is imported inside the command that needs it, so that --help is quick."""

import logging
import os
import sys

from ranvier.cli.arguments import parser
from ranvier.errors import InputError


class _Notes(logging.Handler):
    """Prints the library's notes to whatever standard error is at that moment: a progress bar may have taken it."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("ranvier"):
            print(record.getMessage(), file=sys.stderr)


def main() -> None:
    """Run the command line. A user's mistake ends as one message and exit status 1."""
    logging.basicConfig(level=logging.INFO, handlers=[_Notes()])
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = vars(parser().parse_args(sys.argv[1:] or ["--help"]))
    try:
        arguments.pop("command")(**arguments)
        sys.stdout.flush()  # so that a full disk is reported like any other failure
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename is not None else ""
        sys.exit(f"Error: {where}{error.strerror or error}.")
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer rows or columns.")
