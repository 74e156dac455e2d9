"""The heat equation in dolfinx. Usage: heat.py STEPS clean|naive"""
import sys

import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem
from mpi4py import MPI

square = mesh.create_unit_square(MPI.COMM_WORLD, 24, 24)
space = fem.FunctionSpace(square, ("Lagrange", 1))
heat = fem.Function(space)
heat.interpolate(lambda x: np.exp(-20 * ((x[0] - 0.5) ** 2 + (x[1] - 0.5) ** 2)))
trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
left = trial * test * ufl.dx + 0.001 * ufl.dot(ufl.grad(trial), ufl.grad(test)) * ufl.dx
right = heat * test * ufl.dx
options = {"ksp_type": "cg", "pc_type": "jacobi"}

problem = LinearProblem(left, right, petsc_options=options)
for _ in range(int(sys.argv[1])):
    if sys.argv[2] == "naive":
        problem = LinearProblem(left, right, petsc_options=options)
    heat.x.array[:] = problem.solve().x.array
