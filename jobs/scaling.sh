#!/bin/bash
# Strong and weak scaling on your own machine. Submit from the checkout:
#     sbatch [--ntasks=N] jobs/scaling.sh DECK [options of tools/scaling.py]
#SBATCH --job-name=hpcwl-scaling
#SBATCH --ntasks=256
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=3G
#SBATCH --time=02:00:00

ranks=()
for ((n = SLURM_NTASKS; n >= 1 && ${#ranks[@]} < 4; n /= 2)); do ranks+=("$n"); done
python tools/scaling.py "$@" --launcher "srun --ntasks" --ranks "${ranks[@]}"
