import re

_GBPS = {"": 1e-9, "K": 1e-6, "M": 1e-3, "G": 1, "T": 1e3}


def kernel_ceilings(namespace, netdev):
    """Gbit/s by DSCP, as iproute2 shows the agent's classes. None is no ceiling."""
    shown = namespace.run(f"tc class show dev {netdev}")
    classes = re.findall(r"htb 11c0:1(\w\w) .*?ceil (\d+)(\w?)bit", shown)
    rates = {int(dscp, 16): int(number) * _GBPS[unit] for dscp, number, unit in classes}
    return {dscp: gbps if gbps < 8000 else None for dscp, gbps in rates.items()}
