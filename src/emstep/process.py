"""What kind of process this is."""

is_command = False  # True in the `emstep` program, which no user's code shares.
