"""The directed, typed graph of a scene's lane segments and agents. Points are complex numbers, x + iy."""
