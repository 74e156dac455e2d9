#!/bin/sh
# Meep: light in a waveguide, by finite differences in time.
set -eu
steps=$1
shift
"$@" /usr/bin/python3 "$(dirname "$0")/waveguide.py" "$steps" >meep.out
