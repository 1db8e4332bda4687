#!/bin/bash
# Submit with: sbatch [--ntasks=N --time=T ...] jobs/slurm.sh DECK [options of hpcwl run]
# Activate hpcwl's environment first. The job requeues itself until the run is done.
#SBATCH --job-name=hpcwl
#SBATCH --ntasks=128
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=3G
#SBATCH --time=02:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# If MPI sees only one rank, hpcwl refuses to start: set SLURM_MPI_TYPE (pmi2 for MPICH).
# Some versions of srun do not inherit the job's cores per task.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" hpcwl run "$@"
status=$?

# 75 is a clean stop. The limit ends a job whose time is too short to finish anything.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < ${HPCWL_MOST_RESTARTS:-50})); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
