"""The compiled core: the fold, the choice, random streams, environments and the loops over them."""
