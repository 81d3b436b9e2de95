"""PyTorch's tensor functions, composed of primitives."""
