"""Touches 256 MiB and forks 16 workers that share it."""

import multiprocessing
import os
import time

data = b"x" * (256 << 20)
with multiprocessing.get_context("fork").Pool(16) as pool:
    print("forked", os.getpid(), flush=True)
    pool.map(time.sleep, [10] * 16, chunksize=1)
