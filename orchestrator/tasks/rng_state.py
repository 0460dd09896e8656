"""Seeds, captures and restores the global RNGs of Python, NumPy and torch."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from orchestrator.base.task_types import Split
from orchestrator.tasks.lazy_torch import cancel_configuration, configure_torch, get_imported_torch

IMPORT_SEED = 0  # random draws at module level are thus the same in every process
SPLIT_NUMBERS = {"val": 1, "test": 2}


class RngState:
    """torch's part of a captured state is two values: the CPU generator's state and the CUDA generators'.

    While torch is not imported, nothing has drawn from it, and the first value may be a seed, or None.
    """

    _pending_torch_state: tuple[Any, Any] = (None, [])  # process-wide, like the generators

    def __init__(self, device: str) -> None:
        self._cuda = device == "cuda"

    def seed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        self._set_torch_state(seed, [])

    def capture(self) -> tuple[Any, ...]:
        cpu, cuda = RngState._pending_torch_state
        if torch := get_imported_torch():
            cpu = torch.get_rng_state().numpy()
            cuda = [state.numpy() for state in torch.cuda.get_rng_state_all()] if self._cuda else []
        return random.getstate(), np.random.get_state(), cpu, cuda

    def restore(self, captured: tuple[Any, ...]) -> None:
        python, numpy, cpu, cuda = captured
        random.setstate(python)
        np.random.set_state(numpy)
        self._set_torch_state(cpu, cuda)

    def _set_torch_state(self, cpu: np.ndarray | int | None, cuda: list[np.ndarray]) -> None:
        def apply_state(torch: ModuleType) -> None:
            if isinstance(cpu, int):
                torch.default_generator.manual_seed(cpu)
                if self._cuda:
                    torch.cuda.manual_seed_all(cpu)
            else:
                torch.set_rng_state(torch.from_numpy(cpu))
                for index, state in enumerate(cuda):
                    torch.cuda.set_rng_state(torch.from_numpy(state), index)

        RngState._pending_torch_state = cpu, cuda
        if cpu is None:
            cancel_configuration("rng_state")
        else:
            configure_torch("rng_state", apply_state)

    @contextmanager
    def preserve(self) -> Iterator[tuple[Any, ...]]:
        captured = self.capture()
        try:
            yield captured
        finally:
            self.restore(captured)

    @contextmanager
    def seed_evaluation(self, seed: int, split: Split) -> Iterator[None]:
        """Give every evaluation of `split` the same random draws, without advancing the training RNGs."""
        with self.preserve():
            self.seed(int(np.random.SeedSequence([seed, SPLIT_NUMBERS[split]]).generate_state(1)[0]))
            yield
