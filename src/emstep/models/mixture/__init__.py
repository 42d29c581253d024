"""The finite mixture, with its starts and moves."""
