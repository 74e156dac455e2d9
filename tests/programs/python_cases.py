"""Scripts that leak, and scripts that only seem to, with nothing but the standard library.

Usage: python_cases.py CASE STEPS. A line that should be found ends in the name of its case.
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
    """Rings that live for a few steps, and so wait for a collection of an older generation."""
    for _ in range(100):
        ring = {"load": bytes(600), "items": [(number, index + 0.5) for index in range(5)]}
        ring["self"] = ring
        history.append(ring)
    del history[:-300]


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
    if name in multiprocessing.get_all_start_methods():
        worker = multiprocessing.get_context(name).Process(target=run, args=["two_lines", steps])
        worker.start()
        worker.join()
    elif name == "daemons":
        daemons()
    else:
        run(name, steps)
