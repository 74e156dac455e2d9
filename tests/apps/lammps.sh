#!/bin/sh
# LAMMPS: rounds of ten steps of a fluid. With MODE=leak each round defines a fix and keeps it. MODE=hang does
# the same, and then stalls until it is killed.
set -eu
steps=$1
shift
mode=${MODE:-clean} keep='' stall=''
[ "$mode" = clean ] || keep="fix s\${i} all store/state 0 x y z"
[ "$mode" != hang ] || stall='shell sleep 60'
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
run 10 post no
next i
jump SELF top
$stall
END
"$@" mpirun.openmpi -np 2 lmp -in in.lj -screen none
