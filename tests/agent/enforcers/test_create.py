import shutil
import subprocess
import sys

import pytest

from interlock_agent.enforcers import CannotEnforce, create
from interlock_agent.enforcers.interface import Held, Lane, Limit, Result
from interlock_agent.port import Port


def test_an_observer_reports_what_it_would_set_and_keeps_nothing(journal, tmp_path):
    limits = [Limit(Lane(0, 26, 3), 10, 20), Limit(Lane(1, 10, 1), 10, None)]
    port = Port("mlx5_0", "mlx5_0", 1, "eth2", infiniband=False)
    results = create("observe", journal, tmp_path).apply(port, limits, lossless=True)
    assert (results, journal) == ([Result(Held.ACCOUNTED, 20), Result(Held.ACCOUNTED)], {})


def test_an_unknown_name_is_refused_with_the_choices(journal, tmp_path):
    with pytest.raises(CannotEnforce, match="choose from observe, dcb, vf, tc"):
        create("htb", journal, tmp_path)


def test_enforcing_without_the_privilege_is_refused(host):
    if not shutil.which("setpriv"):
        pytest.skip("setpriv is not installed")
    code = "from interlock_agent.enforcers import create; create('tc', {}, None)"
    drop = ["setpriv", "--bounding-set=-net_admin", "--inh-caps=-net_admin"]
    command = [*host.prefix, *drop, sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "CannotEnforce: the tc enforcer needs Linux and CAP_NET_ADMIN" in done.stderr
