"""The operator's settings: the lane table, and whether ceilings may move."""

from dataclasses import asdict, replace

from interlock_control.commands import Freeze, SetLanes
from interlock_control.events import Kind
from interlock_control.records import Changes
from interlock_control.state import Edit


def set_lanes(edit: Edit, command: SetLanes) -> None:
    """Running jobs keep their lanes, since NCCL fixes its class when a process starts."""
    site, table = edit.state.records.site, command.table
    if table != site.lanes:
        edit.write(Changes(site=replace(site, lanes=table)))
        cause = f"they now have DSCP {', '.join(str(lane.dscp) for lane in table.lanes)}"
        edit.log(Kind.LANES_SET, "lanes", cause, **asdict(table))


def freeze(edit: Edit, command: Freeze) -> None:
    site = edit.state.records.site
    if command.frozen and site.frozen_at is None:
        edit.write(Changes(site=replace(site, frozen_at=edit.now)))
        edit.log(Kind.LOOP_FROZEN, "loop", "ceilings stay as they are")
    elif not command.frozen and site.frozen_at is not None:
        edit.write(Changes(site=replace(site, frozen_at=None)))
        edit.log(Kind.LOOP_THAWED, "loop", "ceilings follow the fabric again")
