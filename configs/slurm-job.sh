#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --exclusive
#
# Usage: sbatch slurm-job.sh PROGRAM [ARGUMENT]...
#
# For a cluster that has no colld service: the job brings one daemon to each of its nodes, and needs
# no root. Where the service runs, `srun PROGRAM` is the whole script.
set -eu

# The job's own certificates keep other users off its ports. This folder must be on every node.
CERTS=$(mktemp -d "$PWD/colld-certs-XXXXXX")
trap 'rm -rf "$CERTS"' EXIT
collctl certs "$CERTS" $(scontrol show hostnames) >/dev/null
export CERTS COLLD_SOCKET="/tmp/colld-$SLURM_JOB_ID.sock"

on_each_node() {
    srun --overlap --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 "$@"
}

on_each_node --whole --kill-on-bad-exit sh -c 'exec colld --socket "$COLLD_SOCKET" \
    --listen 0.0.0.0 --tls-ca "$CERTS/ca.pem" \
    --tls-cert "$CERTS/$SLURMD_NODENAME.pem" --tls-key "$CERTS/$SLURMD_NODENAME.key"' &
on_each_node timeout 60 sh -c 'until [ -S "$COLLD_SOCKET" ]; do sleep 0.1; done'

status=0
srun --overlap "$@" || status=$?

on_each_node collctl drain
wait
exit $status
