"""Allocates blocks of known sizes at the ends of random chains of calls, and writes down Python's own view of each stack.

Usage: known_frames.py SEED LIBRARY. Each process appends to `stacks.jsonl` a line of size and frames, innermost first.
"""
import asyncio
import ctypes
import functools
import json
import multiprocessing
import random
import sys
import threading
import traceback

FIRST_SIZE = 700_001
CHAINS = 12
CALLBACK = ctypes.CFUNCTYPE(None)

# The first releases the GIL for each call, and the second keeps it.
LIBRARIES = [ctypes.CDLL(sys.argv[2]), ctypes.PyDLL(sys.argv[2])]


def allocate(size, keeps_gil):
    stack, _ = traceback.extract_stack(), LIBRARIES[keeps_gil].keep_block(size)
    frames = [[frame.name, frame.filename.rsplit("/", 1)[-1], frame.lineno] for frame in reversed(stack)]
    with open("stacks.jsonl", "a") as stacks:
        stacks.write(json.dumps([size, frames]) + "\n")


def plainly(rest):
    rest()


def on_many_lines(rest):
    return max(
        0,
        len(
            [rest(),
             2]),
    )


def in_a_generator(rest):
    def inner():
        yield 1
        yield rest()

    def outer():
        yield from inner()

    list(outer())


def in_a_coroutine(rest):
    async def inner():
        await asyncio.sleep(0)
        rest()

    async def outer():
        await inner()

    try:
        coroutine = outer()
        while True:
            coroutine.send(None)
    except StopIteration:
        pass


def in_comprehensions(rest):
    return [{key: sum(0 for _ in [0] if rest()) for key in "k"} for _ in [0]]


def in_methods(rest):
    class Thing:
        def __init__(self, work):
            self.result = work()

        @property
        def value(self):
            return Thing(rest)

    # A warm constructor is called in another way than a cold one.
    for work in [int] * 40 + [lambda: Thing(int).value]:
        Thing(work)


def in_a_handler(rest):
    try:
        raise KeyError
    except KeyError:
        sorted([0], key=lambda _: rest())


def through_c(rest):
    LIBRARIES[0].call_back(CALLBACK(rest))


def größe_测量(rest):
    rest()


def in_fresh_code(rest):
    """Each code object is freed before the next is made, which so gets its address."""
    number = random.randrange(1000)
    exec(compile("\n" * number + "rest()", f"made_{number:03}.py", "exec"), {"rest": rest})


def far_down(rest):
    exec(compile("if rest:\n" + "    unused = 1\n" * 300 + "\n" * 300 + "rest()", "long.py", "exec"), {"rest": rest})


LINKS = [plainly, on_many_lines, in_a_generator, in_a_coroutine, in_comprehensions, in_methods, in_a_handler, through_c,
         größe_测量, in_fresh_code, in_fresh_code, far_down]


def work(part):
    chance = random.Random(f"{sys.argv[1]} {part}")
    for number in range(CHAINS):
        chain = functools.partial(allocate, FIRST_SIZE + part * CHAINS + number, number % 2)
        for link in [LINKS[number]] + chance.choices(LINKS, k=chance.randrange(5)):
            chain = functools.partial(link, chain)
        chain()


if __name__ == "__main__":
    random.seed(sys.argv[1])
    work(0)
    for part, method in enumerate(["fork", "spawn"], 1):
        child = multiprocessing.get_context(method).Process(target=work, args=[part])
        child.start()
        child.join()
    threads = [threading.Thread(target=work, args=[part]) for part in range(3, 6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
