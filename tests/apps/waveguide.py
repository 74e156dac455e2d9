"""A wave in a waveguide, in Meep, with its flux summed at each step. Usage: waveguide.py STEPS"""
import sys

import meep

guide = meep.Block(meep.Vector3(meep.inf, 1, meep.inf), material=meep.Medium(epsilon=12))
source = meep.Source(meep.ContinuousSource(frequency=0.15), component=meep.Ez, center=meep.Vector3(-7, 0))
simulation = meep.Simulation(
    cell_size=meep.Vector3(16, 8), boundary_layers=[meep.PML(1)], geometry=[guide], sources=[source], resolution=20
)
simulation.add_flux(0.15, 0.1, 20, meep.FluxRegion(center=meep.Vector3(6, 0), size=meep.Vector3(0, 2)))
simulation.run(until=int(sys.argv[1]) * 0.5 / 20)
