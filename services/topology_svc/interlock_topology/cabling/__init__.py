"""The fabric as it should be, against the fabric as it is seen."""
