"""One thread holds a lock nearly always, and the main thread wants it."""

import _thread
import time

lock = _thread.allocate_lock()


def hoard():
    while True:
        with lock:
            time.sleep(0.2)
        time.sleep(0.001)


def settle_accounts():
    while True:
        with lock:
            pass
        time.sleep(0.001)


_thread.start_new_thread(hoard, ())
print("ready", flush=True)
settle_accounts()
