#!/bin/sh
# Quantum ESPRESSO: molecular dynamics of two silicon atoms.
set -eu
steps=$1
shift
cat > md.in <<END
&control
 calculation='md', dt=20, nstep=$steps, pseudo_dir='/usr/share/espresso/pseudo', outdir='./out', disk_io='low'
/
&system
 ibrav=2, celldm(1)=10.2, nat=2, ntyp=1, ecutwfc=8, nosym=.true.
/
&electrons
 conv_thr=1e-7, mixing_beta=0.7
/
&ions
 pot_extrapolation='second_order', wfc_extrapolation='second_order'
/
ATOMIC_SPECIES
Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS alat
Si -0.120 -0.123 -0.124
Si 0.123 0.122 0.121
K_POINTS automatic
1 1 1 0 0 0
END
"$@" mpirun.openmpi -np 2 pw.x -in md.in >pw.out
