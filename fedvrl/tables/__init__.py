"""Users' files, read as they were saved, and their columns as features."""
