"""The mathematics of a study between two organisations, where the lead is the coordinator."""
