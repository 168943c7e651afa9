"""Which node labels name switches, GPUs and NVLink domains, for Topograph and each cloud."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

TOPOGRAPH_TIER = "fabric.topograph.run/tier-"
TOPOGRAPH_DOMAIN = "accelerator.topograph.run/domain"
ZONE = "topology.kubernetes.io/zone"

# In each list, the first that a node has counts.
NVLINK_DOMAIN = (
    "nvidia.com/gpu.clique",
    TOPOGRAPH_DOMAIN,
    "network.topology.nvidia.com/accelerator",
    "topology.k8s.aws/ultraserver-id",
    "topology.nebius.com/tier-0",
)
GPU_TYPE = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.k8s.aws/instance-gpu-name",
    "nebius.com/gpu-name",
)
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
GPU_COUNT = (
    "nvidia.com/gpu.count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.k8s.aws/instance-gpu-count",
)
GPU_REPLICAS = "nvidia.com/gpu.replicas"  # with time-slicing, capacity counts each GPU this often

_NO_VALUE = frozenset(("", "no-imds-data"))
_NUMBER = re.compile(r"[0-9]{1,3}")
_NVIDIA = "network.topology.nvidia.com/"
_OCI = "oci.oraclecloud.com/"


@dataclass(frozen=True)
class Scheme:
    name: str
    prefix: str = ""
    tiers: tuple[str, ...] = ()
    """What follows the prefix, lowest first. Empty where a number does."""
    from_top: bool = False
    """The numbers count downwards, and some nodes are nearer to the top than others."""
    joined: bool = False
    """Nodes of one availability zone reach each other, even with no switch in common."""

    def keys(self, in_use: Iterable[str]) -> list[str]:
        """Those of its keys that are in use, lowest first."""
        own = {key.removeprefix(self.prefix) for key in in_use if key.startswith(self.prefix)}
        numbered = sorted(
            filter(_NUMBER.fullmatch, own), key=lambda n: (int(n), n), reverse=self.from_top
        )
        return [self.prefix + tier for tier in self.tiers or numbered if tier in own]


# In order of preference.
SCHEMES = (
    Scheme("topograph", TOPOGRAPH_TIER),
    Scheme("topograph-0.3", _NVIDIA, ("leaf", "spine", "core")),
    Scheme("topograph-0.1", _NVIDIA, ("block", "spine", "datacenter")),
    Scheme("aws", "topology.k8s.aws/network-node-layer-", from_top=True, joined=True),
    Scheme("gke", "cloud.google.com/gce-topology-", ("subblock", "block"), joined=True),
    Scheme("oci", _OCI + "rdma.", ("local_block_id", "network_block_id", "hpc_island_id")),
    Scheme("oci-host", _OCI + "host.", ("rack_id", "network_block_id")),
    Scheme("nebius", "topology.nebius.com/", ("tier-1", "tier-2", "gpu-cluster-id")),
)
AMBIGUOUS = frozenset((_NVIDIA + "spine",))  # it does not tell which scheme is in use


def value_of(labels: Mapping[str, str], *keys: str) -> str | None:
    return next((labels[key] for key in keys if labels.get(key, "") not in _NO_VALUE), None)


def keys_with_values(labels: Mapping[str, str]) -> Iterable[str]:
    return (key for key, value in labels.items() if value not in _NO_VALUE)
