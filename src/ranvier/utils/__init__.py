"""Helpers under the import paths that PyTorch gives them."""

from ranvier.utils import data
