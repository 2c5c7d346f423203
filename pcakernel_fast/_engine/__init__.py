"""Loads the compiled engine for the widest instruction set that the processor supports."""

import os

from pcakernel_fast._engine.environment import suspend_openmp_binding

try:
    with suspend_openmp_binding():
        from pcakernel_fast._engine.runtime import get_vector_paths
except ModuleNotFoundError as error:
    raise ImportError(
        "pcakernel_fast was imported from its source directory, which has no compiled engine. "
        "Install it with `pip install .`, and start Python from another directory or with `-P`."
    ) from error

from pcakernel_fast._engine.thread_team import forget_idle_teams, stop_idle_teams
from pcakernel_fast._engine.threads import resolve_threads

__all__ = ["SIMD", "get_vector_paths", "resolve_threads"]

SIMD = os.environ.get("PCAKERNEL_SIMD") or get_vector_paths()[-1]
if SIMD not in get_vector_paths():
    raise ImportError(
        f"PCAKERNEL_SIMD is {SIMD!r}, but this processor supports only {get_vector_paths()}"
    )

# Each vector path has its own directory of modules, under the same names.
__path__.append(os.path.join(__path__[0], SIMD))

if hasattr(os, "register_at_fork"):
    # Python warns of a fork in a process with several threads, so idle ones are stopped first.
    os.register_at_fork(before=stop_idle_teams, after_in_child=forget_idle_teams)
