import json
import shlex
import sys

import pytest

from support import nccl


@pytest.fixture
def command(tmp_path):
    """A value for --run: the stand-in for nccl-tests, with these hosts at fault."""

    def with_faults(hosts="{host1} {host2}", **faults):
        plan = tmp_path / "the plan.json"
        plan.write_text(json.dumps(faults))
        return f"{shlex.join([sys.executable, '-IS', nccl.__file__, str(plan)])} {hosts}"

    return with_faults
