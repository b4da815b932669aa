"""Finding out whether an MPI launcher started the command as one of several processes."""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING

from eventsnn.errors import ClusterError, install_command

if TYPE_CHECKING:
    from eventsnn.runtime.processes import ProcessGroup

# Where launchers say how many they started: MPICH's and Intel's, Open MPI's, and Slurm's srun.
_COUNTS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"


@cache
def launched() -> "ProcessGroup | None":
    """Join the other processes, if there are any. From then on only the first prints."""
    variable = next((name for name in _COUNTS if os.environ.get(name, "").isdecimal()), None)
    if variable is None or (count := int(os.environ[variable])) < 2:
        return None
    started = f"This is one of {count} processes ({variable}={count})"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second is for a missing MPI library.
        raise ClusterError(
            f"{started}, which need mpi4py and an MPI library ({error}). Run: {install_command('mpi')}"
        ) from error
    if MPI.COMM_WORLD.size != count:
        raise ClusterError(
            f"{started}, but MPI counts {MPI.COMM_WORLD.size}. Use the launcher of the library that mpi4py loads, "
            f"{MPI.get_vendor()[0]}, or unset {variable} to run separate copies."
        )
    if MPI.COMM_WORLD.rank:
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    from eventsnn.runtime.processes import ProcessGroup

    return ProcessGroup(MPI.COMM_WORLD)
