"""What the coordinator's and the parties' hosts share: key files, status, processes."""
