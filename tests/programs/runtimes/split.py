"""split.py SECONDS: 60, 30 and 10 percent of that much CPU time, in turns much shorter than a sample's period."""

import sys
import time


def spin(count, value):
    for _ in range(count):
        value = (value * 75 + 74) % 65537
    return value


class Ledger:
    def sixty(self, unit, value):
        return spin(6 * unit, value)

    def thirty(self, unit, value):
        return spin(3 * unit, value)

    def ten(self, unit, value):
        return spin(unit, value)

    def settle(self, seconds):
        value = 1
        while time.process_time() < seconds:
            for _ in range(20):
                unit = 200 + value % 200
                value = self.ten(unit, self.thirty(unit, self.sixty(unit, value))) + 1


print("ready", flush=True)
Ledger().settle(float(sys.argv[1]))
