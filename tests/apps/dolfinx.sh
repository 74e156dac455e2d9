#!/bin/sh
# dolfinx: the heat equation. With MODE=naive it builds a new problem at each step, and PETSc keeps them all.
set -eu
steps=$1
shift
"$@" mpirun.openmpi -np 2 /usr/bin/python3 "$(dirname "$0")/heat.py" "$steps" "${MODE:-clean}"
