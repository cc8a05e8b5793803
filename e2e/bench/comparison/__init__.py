"""The parts of `make bench`.

`lab` starts servers and lets them take turns, `generator` and `java` load them, and `report` prints
the results. The sections of the benchmark are in `throughput`, `latency`, `footprint`, `cluster`,
`slow_disk` and `delivery`.
"""
