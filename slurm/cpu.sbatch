#!/bin/bash
# One job on the CPUs of one or more nodes. Submit it from an environment that has vmcsr:
#   sbatch slurm/cpu.sbatch job.toml [--set table.key=value] [--out DIR]
# Options before the script's name replace those below, as in: sbatch --nodes=8 --ntasks-per-node=32 ...
#SBATCH --job-name=vmcsr
#SBATCH --nodes=1-2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
# Two minutes before the limit, every rank is told to finish its step, checkpoint and exit 75.
#SBATCH --signal=USR1@120

# Some versions of srun do not inherit --cpus-per-task.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# Without --mpi, srun starts ranks that cannot find each other. Open MPI needs SLURM_MPI_TYPE=pmix.
# --wait ends all ranks if one dies. Unlike -K, it lets them all exit 75 after a clean stop.
srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --wait=15 \
    vmcsr run --out "runs/slurm-$SLURM_JOB_ID" "${@:-examples/heisenberg.toml}"
