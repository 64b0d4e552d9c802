"""busy.py SECONDS: a mix of what Python programs do, for that much CPU time."""

import json
import re
import sys
import time


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


while time.process_time() < float(sys.argv[1]):
    rows = [{"id": i, "name": f"row {i * 7919 % 1000}", "tags": list(range(i % 7))} for i in range(3000)]
    text = json.dumps(sorted(rows, key=lambda row: row["name"]))
    assert len(json.loads(text)) == len(re.findall(r'"row \d+"', text))
    fibonacci(20)
