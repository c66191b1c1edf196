"""Where the parameters of a traced model lie: their flat order, their layers, and the blocks of X that these give."""
