"""The nodes that a traced `scan` is made of. Eager code runs a Python loop instead.

A loop has no graph of its own. Its body is every node that depends on an `item` or a `carry`, so what does not
change between steps is outside by construction, and the ordinary passes work on bodies too.
"""

from __future__ import annotations

from ranvier.core.graph import Primitive

# Into the loop: this step's row of a sequence, and a carried value, given its initial one.
item = Primitive("loop_item", "structure", lambda xs, *, enters: (xs.shape[1:], xs.dtype))
carry = Primitive("loop_carry", "structure", lambda initial, *, enters, slot: (initial.shape, initial.dtype))

# Out of the loop: a value at every step, in the order of the sequence, and its sum over the steps.
stack = Primitive("loop_stack", "structure", lambda y, *, leaves: ((leaves.length, *y.shape), y.dtype))
total = Primitive("loop_total", "structure", lambda y, *, leaves: (y.shape, y.dtype))
# A carry after the last step. Its second input is the value that the carry takes at the next step, so a loop needs
# this node for each carry that it reads, whether or not the result is used; `Trace.carried` keeps them.
final = Primitive("loop_final", "structure", lambda carried, following, *, leaves: (carried.shape, carried.dtype))
