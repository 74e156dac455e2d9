#!/bin/sh
# CP2K: molecular dynamics of one water molecule, by density functional theory.
set -eu
steps=$1
shift
cat > md.inp <<END
&GLOBAL
 PROJECT w
 RUN_TYPE MD
 PRINT_LEVEL LOW
&END
&MOTION
 &MD
  ENSEMBLE NVE
  STEPS $steps
  TIMESTEP 0.5
  TEMPERATURE 300
 &END
&END
&FORCE_EVAL
 METHOD QS
 &DFT
  BASIS_SET_FILE_NAME /usr/share/cp2k/BASIS_SET
  POTENTIAL_FILE_NAME /usr/share/cp2k/POTENTIAL
  &MGRID
   CUTOFF 80
   NGRIDS 2
  &END
  &QS
   EPS_DEFAULT 1e-8
  &END
  &SCF
   EPS_SCF 1e-3
   MAX_SCF 3
  &END
  &XC
   &XC_FUNCTIONAL PADE
   &END
  &END
 &END
 &SUBSYS
  &CELL
   ABC 4 4 4
  &END
  &COORD
   O 0 0 -0.066
   H 0 -0.757 0.52
   H 0 0.757 0.52
  &END
  &KIND H
   BASIS_SET SZV-GTH-PADE
   POTENTIAL GTH-PADE-q1
  &END
  &KIND O
   BASIS_SET SZV-GTH-PADE
   POTENTIAL GTH-PADE-q6
  &END
 &END
&END
END
"$@" mpirun.openmpi -np 2 cp2k.psmp -i md.inp -o md.out
