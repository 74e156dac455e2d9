#!/bin/sh
# LAMMPS: rounds of a few steps of a fluid. With MODE=hang each round defines a fix and keeps it, and after the last
# the job stalls until it is killed.
set -eu
steps=$1
shift
keep='' stall='' round=10
if [ "${MODE:-clean}" = hang ]; then
    keep="fix s\${i} all store/state 0 x y z" stall='shell touch stalled
shell sleep 60' round=60
fi
cat > in.lj <<END
units lj
lattice fcc 0.8442
region b block 0 6 0 6 0 6
create_box 1 b
create_atoms 1 box
mass 1 1
velocity all create 1.44 1
pair_style lj/cut 2.5
pair_coeff 1 1 1 1
fix 1 all nve
variable i loop $steps
label top
$keep
run $round post no
next i
jump SELF top
$stall
END
[ -n "$stall" ] || exec "$@" mpirun.openmpi -np 2 lmp -in in.lj -screen none

"$@" mpirun.openmpi -np 2 lmp -in in.lj -screen none &
until [ -e stalled ]; do
    kill -0 $!
    sleep 0.1
done
sleep 4
kill $!
wait $! || true
