import asyncio

from interlock_control.loop.governor import Moves
from interlock_server.agents.backlog import Backlog


def test_each_host_is_pushed_once_and_a_later_cut_passes_an_earlier_raise():
    async def drain():
        backlog = Backlog()
        backlog.add(Moves([], ["cut", "raised", "raised, then cut"], cuts=1))
        backlog.add(Moves([], ["raised, then cut", "cut", "raised", "new"], cuts=1))
        return [await backlog.next() for _ in range(len(backlog))]

    assert asyncio.run(drain()) == ["cut", "raised, then cut", "raised", "new"]
