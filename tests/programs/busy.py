"""busy.py SECONDS [ROUNDS]: a mix of what Python programs do, for that much CPU time or that many rounds."""

import json
import re
import sys
import time


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


rounds = int(sys.argv[2]) if len(sys.argv) > 2 else sys.maxsize
while time.process_time() < float(sys.argv[1]) and (rounds := rounds - 1) >= 0:
    rows = [{"id": i, "name": f"row {i * 7919 % 1000}", "tags": list(range(i % 7))} for i in range(3000)]
    text = json.dumps(sorted(rows, key=lambda row: row["name"]))
    assert len(json.loads(text)) == len(re.findall(r'"row \d+"', text))
    fibonacci(20)
