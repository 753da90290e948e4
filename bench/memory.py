"""Print the MB that one call on 100 million symbols needs beyond its input and its output.

It takes a process to itself, and Linux: `python -m bench.memory K single|batch JOB`.
"""

import re
import sys
from pathlib import Path

from bench import cases


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


k, layout, job = sys.argv[1:]
warm_up = cases.repeated_bytes(int(k), layout, 1).head(200_000)
cases.our_call(warm_up, job)()
call = cases.our_call(cases.repeated_bytes(int(k), layout, 100), job)
before = status("VmRSS")
result = call()
outputs = result if isinstance(result, tuple) else [result]
print((status("VmHWM") - before - sum(getattr(part, "nbytes", 0) for part in outputs)) / 1e6)
