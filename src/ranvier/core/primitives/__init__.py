"""The primitives: for each, its shape rule, its meaning in NumPy and its gradient in tensor operations."""
