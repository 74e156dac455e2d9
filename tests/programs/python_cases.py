"""Scripts that leak, and scripts that only seem to, with nothing but the standard library.

Usage: python_cases.py CASE STEPS [START_METHOD]. With a method, a worker runs the case.
A line that should be found ends in the name of its case.
"""
import functools
import importlib
import multiprocessing
import os
import sys
import threading
import time

history, other = [], []
stations = [[] for _ in range(400)]


def two_lines(number):
    history.append(bytes(3000))  # two_lines
    other.append(bytes(1000))  # two_lines
    bytearray(5000)


def small_objects(number):
    for index, series in enumerate(stations):
        wind = 0.1 * index + number
        gust = 1.3 * wind
        series.append((wind, gust, gust - wind))  # small_objects


def few_objects(number):
    scratch = [(number, index) for index in range(50)]
    history.append((number + 0.5,) * len(scratch[:9]))  # few_objects


def fresh_code(number):
    exec(compile("history.append(bytes(2000))", "<generated>", "exec"))  # fresh_code


def cycles(number):
    """Each ring is dropped after a step. One that is in use during a collection waits for a much later one."""
    for _ in range(10):
        ring = {"load": bytes(20_000), "items": [number + 0.5]}
        ring["self"] = ring
    history[:] = [ring]


@functools.lru_cache(maxsize=40)
def table(key):
    return [bytes(2000), [key + index / 2 for index in range(3000)]]


def cache(number):
    table(number)


def late_imports(number):
    names = ["decimal", "email.mime.multipart", "http.server", "unittest", "xml.dom.minidom", "logging.handlers", "asyncio"]
    if number < len(names):
        importlib.import_module(names[number])
    bytearray(5000)


class Solver:
    def step(self):
        bytearray(5000)


def step(case, number):
    case(number)
    Solver().step()
    Solver().step()
    time.sleep(0.003)


def run(name, steps):
    for number in range(steps):
        step(globals()[name], number)


def daemons():
    """Threads that allocate without the GIL while the interpreter frees their frames."""
    import zlib

    def compress(depth):
        while depth == 0:
            zlib.compress(b"x" * 100)
        compress(depth - 1)

    for _ in range(4):
        threading.Thread(target=compress, args=[200], daemon=True).start()
    time.sleep(0.05)


if __name__ == "__main__":
    name, steps = sys.argv[1], int(sys.argv[2])
    print("pid", os.getpid(), flush=True)
    if sys.argv[3:]:
        worker = multiprocessing.get_context(sys.argv[3]).Process(target=run, args=[name, steps])
        worker.start()
        worker.join()
    elif name == "daemons":
        daemons()
    else:
        run(name, steps)
