"""Size limits of a study, documented in docs/reference/study.md."""

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 100_000  # counted after alias expansion
CHARACTERS_PER_VALUE = 50
MAX_COUNTED_CHOICES = 100  # of a list of scalars, towards MAX_CELL_VALUES
MAX_CELLS = 2_000  # arms × datasets
MAX_SEARCHES = 100_000  # cells × the highest `search.replicates`
MAX_SPACE_KEYS = 200
MAX_CHOICES = 10_000
MAX_RANGE_BOUND = 1e15  # larger integers lose precision in the samplers
MAX_CELL_VALUES = 300_000  # in `config` and `space`, summed over the cells
MAX_CONDITION_COMBINATIONS = 1_000_000  # summed over the cells
MAX_GRID_POINTS = 100_000
MAX_TRIALS = 1_000_000
MAX_SEEDS = 10_000
MAX_EPOCHS = 1_000_000
# The configs that cover every choice of every cell, with which the task is validated before training.
MAX_EXAMPLE_CONFIGS = 25_000
VALUES_PER_CONFIG = 3  # the fixed cost of a config
MAX_EXAMPLE_VALUES = 1_000_000
MAX_COMMAND_VALUES = 80_000  # for a script, whose command is expanded with each config
