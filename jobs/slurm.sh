#!/bin/bash
# Submit with: sbatch jobs/slurm.sh DECK [options of hpcwl run]
# A job that reaches its time limit keeps its finished mocks; submit it again to resume.
#SBATCH --job-name=hpcwl
#SBATCH --ntasks=128
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=3G
#SBATCH --time=02:00:00

# Load your site's MPI module and activate hpcwl's environment before submitting.
# If MPI sees only one rank, hpcwl refuses to start: set SLURM_MPI_TYPE (pmi2 for MPICH).
srun hpcwl run "$@"
