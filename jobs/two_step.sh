#!/bin/bash
# Mocks on CPU nodes, then training and the rest on one GPU node. Run this on a login node:
#     jobs/two_step.sh DECK [options of hpcwl run]
# $CPU_JOB and $GPU_JOB hold further sbatch options, such as "-A m1234 -C gpu".
set -euo pipefail
script=$(dirname "$0")/slurm.sh
read -ra cpu <<<"${CPU_JOB:-}"
read -ra gpu <<<"${GPU_JOB:---gpus-per-node=4}"

mocks=$(sbatch --parsable "${cpu[@]}" "$script" "$@" --until observe)
# A requeued job has not ended, so the second waits through all of the first's restarts.
sbatch --dependency="afterok:${mocks%%;*}" --kill-on-invalid-dep=yes --nodes=1 --ntasks=16 \
    "${gpu[@]}" "$script" "$@"
