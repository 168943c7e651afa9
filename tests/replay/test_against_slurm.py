import numpy as np
import pytest

from interlock_topology.generate import Clos, generate
from interlock_topology.topology import RACK, Topology
from support import slurm
from support.against_slurm import ask_both


def test_slurm_tree_differs_from_a_real_slurmctld_in_two_rules_only(tmp_path):
    if reason := slurm.why_not():
        pytest.skip(reason)
    topology = Topology(generate(Clos((4, 4, 4), nics_per_host=1)))
    answers = list(ask_both(tmp_path, topology, requests=40, seed=0))
    real, baseline, with_rules_of_2022 = zip(*answers, strict=True)
    assert real in (with_rules_of_2022, baseline)  # by the release that is installed
    assert with_rules_of_2022 != baseline
    assert {topology.span(np.array(hosts)) for hosts in real} >= {RACK, RACK + 1, RACK + 2}
