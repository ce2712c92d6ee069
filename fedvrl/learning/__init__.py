"""The learners, and the models that they give."""
