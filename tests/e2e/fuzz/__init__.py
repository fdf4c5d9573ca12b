"""Differential fuzzing: seeded programs through amd-aie and the simulator, against llvm-cpu and NumPy."""
