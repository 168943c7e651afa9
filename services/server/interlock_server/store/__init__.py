"""The database, which is the truth."""

from interlock_server.store.database import Store, Stored
from interlock_server.store.engine import Deposed, StoreError

__all__ = ["Deposed", "Store", "StoreError", "Stored"]
