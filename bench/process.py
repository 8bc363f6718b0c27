"""What Linux tells of a process."""

import re
from pathlib import Path
from typing import Literal


def memory_mib(field: str, pid: int | Literal["self"] = "self") -> float:
    """`field` is one of those in /proc/PID/status, such as VmRSS or VmHWM."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
