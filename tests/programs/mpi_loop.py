"""Exchanges messages with mpi4py, and keeps nothing."""

from mpi4py import MPI

world = MPI.COMM_WORLD
for step in range(300):
    world.allgather({"step": step, "cells": [0.5] * 2000})
    world.Barrier()
