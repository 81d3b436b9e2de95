"""Answers for scripts that ask about a GPU before choosing a device. Tensors live on the CPU."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """Nothing to seed: `rv.manual_seed` covers all random numbers."""


manual_seed_all = manual_seed
