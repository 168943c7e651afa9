"""Who may start, where and at what rate: load, the ledger, placement and the queue."""
