"""The coordinator's side of each protocol. Its file has the same name at the parties."""
