"""Standard errors, identifiability and tests, written against the model interface."""
