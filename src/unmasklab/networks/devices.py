"""Where a network runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from unmasklab.core.errors import InputError


def choose_device(name: str) -> torch.device:
    """`auto` takes a GPU where there is one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = ["cpu"]
    if accelerator:
        present += [accelerator.type, *(f"{accelerator.type}:{n}" for n in range(torch.accelerator.device_count()))]
    name = name.strip().lower()
    if name != "auto" and name not in present:
        raise InputError(f"the device {name!r} is not available here; use one of auto, {', '.join(present)}")
    if name == "auto":
        return accelerator or torch.device("cpu")
    return torch.device(name)


@contextmanager
def thread_count(threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
