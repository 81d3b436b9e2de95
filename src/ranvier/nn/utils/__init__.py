"""Gradient clipping and sequences of unequal length."""

from ranvier.nn.utils import rnn
from ranvier.nn.utils.clipping import clip_grad_norm_, clip_grad_value_, get_total_norm
