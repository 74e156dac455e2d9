#!/bin/sh
# scikit-learn: fits in two forked workers, with no MPI.
set -eu
steps=$1
shift
"$@" /usr/bin/python3 "$(dirname "$0")/fits.py" "$steps"
