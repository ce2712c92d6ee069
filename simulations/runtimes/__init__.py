"""Where simulated roles run: in this process, on Ray, or as a rehearsal."""
