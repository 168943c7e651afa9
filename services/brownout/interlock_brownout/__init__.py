"""The one allocator, for ceilings, lending and brownout, and the damping of what it is fed."""
