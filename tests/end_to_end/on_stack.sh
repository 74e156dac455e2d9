#!/bin/bash
# Runs a command with the MPI library under the prefix $1. Call it inside `unshare -mn`.
set -eu
prefix=$1
shift
ip link set lo up
# The prefix lies in a private home, and its programs have its path built in. So only it is left there, for all to read.
mkdir -p stack
mount --bind "$prefix" stack
if ! setpriv --reuid 65534 --regid 65534 --clear-groups test -r "$prefix"; then
    mount -t tmpfs -o mode=755 none "${prefix%/.cache/*}"
    mkdir -p "$prefix"
    mount --bind stack "$prefix"
fi
export PATH=$prefix/bin:$PATH OMPI_MCA_btl=self,sm FI_PROVIDER=shm I_MPI_FABRICS=shm I_MPI_ROOT=$prefix
export LD_LIBRARY_PATH=$prefix/lib/libfabric
exec "$@"
