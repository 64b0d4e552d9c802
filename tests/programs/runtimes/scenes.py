"""scenes.py: plays each scene for a moment, over and over. It needs extension.c's module."""

import asyncio
import functools
import itertools
import os
import threading

import extension


def spin(count=200000):
    value = 1
    for _ in range(count):
        value = (value * 75 + 74) % 65537  # the hot line
    return value


def called_back():
    spin()


def through_c():
    extension.call_back(called_back)


def produce():
    for _ in range(100):
        yield spin(2000)


def relay():
    yield from produce()


def generators():
    sum(relay())


async def leaf_task():
    for _ in range(50):
        spin(2000)
        await asyncio.sleep(0)


async def outer_task():
    await leaf_task()


def coroutines():
    async def both():
        await asyncio.gather(outer_task(), outer_task())

    asyncio.run(both())


def without_gil():
    extension.unlocked(8000000)


def with_gil():
    spin()


def threads():
    started = [threading.Thread(target=target) for target in (without_gil, with_gil)]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


class Konto:
    def __init__(self):
        spin(50000)

    @staticmethod
    def static():
        spin(50000)

    @property
    def größe(self):
        return spin(50000)

    @logged
    def 計算(self):
        spin(50000)


def methods():
    konto = Konto()
    konto.static()
    konto.計算()
    return konto.größe


def descend(depth):
    return descend(depth - 1) if depth else spin()


def deep():
    descend(300)


def left():
    extension.either(True)


def right():
    extension.either(False)


def alternate():
    for _ in range(5000):
        left()
        right()


def even(count):
    spin(count)


def odd(count):
    spin(count)


def churn(numbers=itertools.count()):
    """Functions that are made, run and freed, so that others get their addresses."""
    for count in [1000] * 40 + [150000]:
        number = next(numbers)
        kind = ("even", "odd")[number % 2]
        made = {}
        exec(f"def {kind}_{number}(count): {kind}(count)", globals(), made)
        made.popitem()[1](count)


def in_worker():
    spin(400000)


def forks():
    pid = os.fork()
    if pid == 0:
        in_worker()
        os._exit(0)
    os.waitpid(pid, 0)


print("ready", flush=True)
while True:
    for scene in through_c, generators, coroutines, threads, methods, deep, alternate, churn, forks:
        scene()
