#!/bin/sh
# petsc4py: a loop of solves. MODE=three keeps two arrays and a vector at each step.
set -eu
steps=$1
shift
"$@" mpirun.openmpi -np 2 /usr/bin/python3 "$(dirname "$0")/solves.py" "$steps" "${MODE:-clean}"
