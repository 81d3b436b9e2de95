"""Gradient clipping, parameters as one vector, and sequences of unequal length."""

from ranvier.nn.utils import rnn
from ranvier.nn.utils.clipping import clip_grad_norm_, clip_grad_value_, get_total_norm
from ranvier.nn.utils.vectors import parameters_to_vector, vector_to_parameters
