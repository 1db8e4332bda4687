#!/bin/bash
# Submit from the checkout: qsub -v DECK=my.toml jobs/pbs.sh
# Activate hpcwl's environment first. The job submits itself again until the run is done.
#PBS -N hpcwl
#PBS -l select=2:ncpus=64:mpiprocs=64:mem=192gb
#PBS -l walltime=02:00:00
#PBS -j oe
#PBS -V

cd "$PBS_O_WORKDIR" || exit 1
# PBS gives no warning before its limit, so hpcwl keeps the time itself.
mpiexec hpcwl run "$DECK" --wall-time "${WALL_TIME:-1:55:00}"
status=$?

if ((status == 75 && ${RESTARTS:-0} < ${HPCWL_MOST_RESTARTS:-50})); then
    qsub -v "DECK=$DECK,RESTARTS=$((${RESTARTS:-0} + 1))" "${HPCWL_JOBS:-jobs}/pbs.sh"
fi
exit $status
