"""A flow-level simulator. It shares no formula with the ledger, so it can prove that wrong."""
