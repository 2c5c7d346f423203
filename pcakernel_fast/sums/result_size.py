"""Rejects results that cannot fit in memory, before they are allocated."""

import os

# Smaller results are not checked, since reading the memory size takes longer than a small call.
_MIN_CHECKED_BYTES = 1 << 27
_MAX_MEMORY_FRACTION = 0.8


def check_result_size(byte_count: int, description: str, advice: str) -> None:
    """Raise `MemoryError` if `byte_count` is most of the machine's physical memory, or more."""
    # POSIX systems overcommit memory, and kill the process that then uses it.
    if byte_count < _MIN_CHECKED_BYTES or os.name != "posix":
        return
    if byte_count > _MAX_MEMORY_FRACTION * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"):
        raise MemoryError(
            f"{description} needs {byte_count / 1e9:,.1f} GB, which does not fit in memory: "
            f"{advice}"
        )
