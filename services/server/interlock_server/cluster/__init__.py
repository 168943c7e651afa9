"""Several servers on one database: who leads, and how the others reach it."""
