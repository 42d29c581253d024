"""The parts of `HiddenMarkov`."""
