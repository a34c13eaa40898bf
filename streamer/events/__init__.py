"""Events in and records out: schemas, decoding, log files and simulated processes."""
