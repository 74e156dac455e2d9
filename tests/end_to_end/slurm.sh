#!/bin/bash
# Runs a command beside a one-node Slurm. Call it inside `unshare -mnupf --mount-proc`, so that nothing outlives it.
set -eu
hostname node
ip link set lo up
# Name look-ups fail on a host that has only a loopback address.
ip link add near type veth peer far
ip address add 10.77.0.1/24 dev near
ip link set near up
ip link set far up
mkdir -p state spool
export SLURM_CONF=$PWD/slurm.conf
cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=node(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=pmi2
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/controller.pid
SlurmdPidFile=$PWD/node.pid
NodeName=node NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=node Default=YES State=UP
END
slurmctld -D > controller.log 2>&1 &
slurmd -D > node.log 2>&1 &
for _ in $(seq 100); do
    if [ "$(sinfo -h -o %t 2>/dev/null)" = idle ]; then break; fi
    sleep 0.3
done
eval "$1"
