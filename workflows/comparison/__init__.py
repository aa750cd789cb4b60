"""The parts of `compare`: fits on shared rows, their ranking, and their average."""
