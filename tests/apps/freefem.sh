#!/bin/sh
# FreeFEM: a hill that is carried round a disk, with a new system at each step.
set -eu
steps=$1
shift
cat > hill.edp <<END
border rim(t = 0, 2 * pi) { x = cos(t); y = sin(t); }
mesh disk = buildmesh(rim(60));
fespace Space(disk, P1);
Space height = exp(-10 * ((x - 0.3)^2 + y^2)), before, test;
real dt = 0.02;
for (int step = 0; step < $steps; step++) {
    before = convect([y, -x], -dt, height);
    solve spread(height, test) = int2d(disk)(height * test + 1e-4 * (dx(height) * dx(test) + dy(height) * dy(test)))
        - int2d(disk)(before * test);
}
END
"$@" FreeFem++ -nw -v 0 hill.edp >freefem.out
