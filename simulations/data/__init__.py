"""Tables to simulate with: public ones, invented people, and splits among parties."""
