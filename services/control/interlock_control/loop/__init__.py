"""The decisions of the 100 ms loop, from committed records and agents' reports to ceilings.

Nothing here is stored, so it goes on while the database is away.
"""
