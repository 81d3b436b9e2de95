"""`python -m ranvier.cli`, for when the `ranvier` script is not on the path."""

from ranvier.cli import main

main()
