"""How other schedulers would place a job. None of them looks at a link."""

from interlock_admission.placement import Placer
from interlock_replay.baselines import blind, kueue, slurm
from interlock_replay.baselines.hosts import placer

BASELINES: dict[str, Placer] = {
    "blind": placer(blind.choose),
    "slurm-tree": placer(slurm.choose),
    "kueue-bestfit": placer(kueue.choose),
}
