"""The compiled core: the fold, the choice, and the loops over them.

Start with `fold.py` and `choice.py`; `loops.py`, `simulation_loop.py` and `learner_loops.py` call them. Other folders
use `RunCursor`, `Simulation`, `RejectionReplay`, `true_means`, `chances_of_best` and `compile_formula`, never the
arrays behind them.
"""
