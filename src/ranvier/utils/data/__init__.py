"""Datasets, and loading them in batches."""

from ranvier.utils.data.datasets import ConcatDataset, Dataset, Subset, TensorDataset, random_split
from ranvier.utils.data.loader import DataLoader, default_collate
from ranvier.utils.data.samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
