"""The seeds of training runs.

They are disjoint between phases and between searches, identical in every arm, and independent of the budget.
"""

SEEDS_PER_STUDY = 100_000
SELECT_SEED_OFFSET = 50_001
# The largest stride at which `limits.MAX_SEEDS` searches fit in 31 bits.
REPLICATE_STRIDE = 214_748


def _derive_seed(study_seed: int, offset: int, replicate: int = 0) -> int:
    return (study_seed * SEEDS_PER_STUDY + replicate * REPLICATE_STRIDE + offset) % 2**31


def get_search_seed(study_seed: int, replicate: int = 0) -> int:
    return _derive_seed(study_seed, 0, replicate)


def get_final_seeds(study_seed: int, count: int) -> list[int]:
    return [_derive_seed(study_seed, 1 + index) for index in range(count)]


def get_select_seeds(study_seed: int, count: int, replicate: int = 0) -> list[int]:
    return [_derive_seed(study_seed, SELECT_SEED_OFFSET + index, replicate) for index in range(count)]
