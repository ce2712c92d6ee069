"""From a party's columns to the integers that are learned from."""
