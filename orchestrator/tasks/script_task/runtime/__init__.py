"""The code that runs in a script's own interpreter: standard library only, in Python 3.10 syntax."""
