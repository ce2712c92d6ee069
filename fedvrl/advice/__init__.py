"""Help before a run: proposing a study from the files, and checking one against them."""
