"""Ranvier: deep learning with PyTorch's names, compiled for your CPU."""
