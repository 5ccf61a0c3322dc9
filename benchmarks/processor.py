"""Which CPU this is. Ratios depend on it, and a virtual machine may give several generations one name."""

import platform
from pathlib import Path


def processor_name(cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    """For example, ``AMD EPYC (AuthenticAMD, family 25, model 1)``."""
    first = cpuinfo.read_text().partition("\n\n")[0] if cpuinfo.exists() else ""
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    if "cpu family" in fields:
        return f"{fields['model name']} ({fields['vendor_id']}, family {fields['cpu family']}, model {fields['model']})"
    if "CPU part" in fields:
        return f"Arm (implementer {fields['CPU implementer']}, part {fields['CPU part']})"
    return platform.processor() or platform.machine()
