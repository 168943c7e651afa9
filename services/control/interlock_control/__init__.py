"""The state, and the commands that change it. The server, the replay and the tests drive it."""

from interlock_control.dispatch import Outcome, apply
from interlock_control.scheduling import settle

__all__ = ["Outcome", "apply", "settle"]
