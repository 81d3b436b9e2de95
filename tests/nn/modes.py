"""Runs a test once eagerly and once compiled: `run(function)` gives the function to call."""

import pytest

import ranvier as rv

BOTH = pytest.mark.parametrize("run", [lambda f: f, rv.compile], ids=["eager", "compiled"])
