"""A party: the only code that sees its rows in a run."""

from fedvrl.offline import stay_offline

stay_offline()
