"""Which record comes when: pure index arithmetic, with no I/O."""
