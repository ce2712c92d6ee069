"""Circuits between two parties with no dealer, by oblivious transfer and ring-LWE.

Each party's view can be simulated from its inputs, the public sizes and what is opened to it: all
else is masked by a pad that serves once, or is a ring-LWE sample. Rounding and the error of a sum
depend on secrets. They reach a party only through a coarser or noisy output, and that they tell
nothing there is an estimate, not a theorem. Keys and streams live only in the process, so a broken
run starts afresh. The pads take AES as an ideal cipher: about 104 bits at 2^24 pads a key.
"""
