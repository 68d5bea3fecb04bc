"""A seeded campaign of faults against real servers. Run it with `python -m bench.faults`."""
