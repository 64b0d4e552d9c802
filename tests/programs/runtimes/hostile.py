"""hostile.py: Python 3.11 that works with its own frames damaged, in one way after another."""

import ctypes
import sys

FRAME_DATA, CODE, PREVIOUS = 24, 32, 48


def word(address):
    return ctypes.c_uint64.from_address(address)


def damaged(place, value):
    """Nothing in the loop looks at what is damaged."""
    frame = word(id(sys._getframe(1)) + FRAME_DATA).value
    target = word(place(frame))
    before, target.value = target.value, value(frame)
    for _ in range(1000000):
        pass
    target.value = before


def circle():
    damaged(lambda frame: frame + PREVIOUS, lambda frame: frame)


def unmapped():
    damaged(lambda frame: frame + PREVIOUS, lambda frame: 1 << 40)


def no_code():
    damaged(lambda frame: frame + CODE, lambda frame: id(sys))


def sound():
    for _ in range(1000000):
        pass


print("ready", flush=True)
while True:
    circle()
    unmapped()
    no_code()
    sound()
