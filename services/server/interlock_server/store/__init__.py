"""The database, which is the truth."""

from interlock_server.store.database import Store, Stored
from interlock_server.store.engine import Deposed, LaterSchema, StoreError

__all__ = ["Deposed", "LaterSchema", "Store", "StoreError", "Stored"]
