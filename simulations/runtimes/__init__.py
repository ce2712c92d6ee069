"""Where simulated roles run outside this process: on Ray, or as a rehearsal."""
