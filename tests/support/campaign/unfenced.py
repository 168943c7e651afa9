"""`interlock`, with a planted fault: a commit no longer checks the leader's epoch."""

from unittest.mock import patch

from sqlalchemy import bindparam

from interlock_cli.main import main
from interlock_server.store import database
from interlock_server.store.schema import leader

IN_ANY_EPOCH = (
    leader.update()
    .where(leader.c.epoch >= bindparam("own_epoch"))
    .where(leader.c.cluster_id == bindparam("own_cluster"))
    .values(last_event=leader.c.last_event + bindparam("new_events"))
    .returning(leader.c.last_event)
)

if __name__ == "__main__":
    with patch.object(database, "_FENCE", IN_ANY_EPOCH):
        main()
