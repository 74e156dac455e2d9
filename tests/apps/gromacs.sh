#!/bin/sh
# GROMACS: a box of water. Its step hardly allocates.
set -eu
steps=$1
shift
cat > topol.top <<END
#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spc.itp"
[ system ]
water
[ molecules ]
END
cat > md.mdp <<END
integrator=md
nsteps=$steps
dt=0.001
cutoff-scheme=Verlet
coulombtype=PME
rcoulomb=0.8
rvdw=0.8
tcoupl=v-rescale
tc-grps=System
tau-t=0.1
ref-t=300
gen-vel=yes
gen-seed=1
ld-seed=1
nstenergy=50
nstlog=100
nstxout-compressed=50
END
gmx -quiet solvate -cs spc216.gro -box 2.2 2.2 2.2 -o conf.gro -p topol.top >prep.log 2>&1
gmx -quiet grompp -f md.mdp -c conf.gro -p topol.top -o md.tpr -maxwarn 2 >>prep.log 2>&1
"$@" mpirun.openmpi -np 2 gmx_mpi -quiet mdrun -s md.tpr -ntomp 1 -pin off -notunepme
