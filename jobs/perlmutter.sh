#!/bin/bash
# NERSC Perlmutter's CPU nodes. docs/clusters.md tells how to install against Cray MPICH.
# Submit from the checkout: sbatch -A ACCOUNT jobs/perlmutter.sh DECK -o $SCRATCH/RUN
#SBATCH --job-name=hpcwl
#SBATCH --constraint=cpu
#SBATCH --qos=regular
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=128
#SBATCH --cpus-per-task=2
#SBATCH --time=02:00:00
#SBATCH --licenses=scratch
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm counts a core's two hardware threads as two CPUs; each rank gets one core.
export OMP_NUM_THREADS=1 SLURM_CPU_BIND=cores
exec bash "${HPCWL_JOBS:-jobs}/slurm.sh" "$@"
