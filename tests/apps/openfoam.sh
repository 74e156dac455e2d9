#!/bin/sh
# OpenFOAM: icoFoam on the cavity of its tutorials, which writes its fields at every 50th step.
set -eu
steps=$1
shift
export WM_PROJECT_DIR=/usr/share/openfoam
cp -r /usr/share/doc/openfoam-examples/examples/incompressible/icoFoam/cavity/cavity/. .
find . -name '*.gz' -exec gunzip {} +
sed -i "s/^endTime .*/endTime $(awk "BEGIN{print $steps*0.005}");/; s/^writeInterval .*/writeInterval 50;/; s/^purgeWrite .*/purgeWrite 2;/" system/controlDict
cat > system/decomposeParDict <<END
FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }
numberOfSubdomains 2; method simple; coeffs { n (2 1 1); }
END
blockMesh >prep.log 2>&1; decomposePar >>prep.log 2>&1
"$@" mpirun.openmpi -np 2 icoFoam -parallel >foam.out
