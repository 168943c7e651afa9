"""`interlock`, with a planted fault: a commit no longer checks the leader's epoch."""

from unittest.mock import patch

from interlock_cli.main import main
from interlock_server.store import Store
from interlock_server.store.schema import leader


def number_events_only(store, db, new_events):
    advance = leader.update().values(last_event=leader.c.last_event + new_events)
    return db.scalar(advance.returning(leader.c.last_event))


if __name__ == "__main__":
    with patch.object(Store, "_fence", number_events_only):
        main()
