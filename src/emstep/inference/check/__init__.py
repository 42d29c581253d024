"""The tests of `check_model`, by routes that do not depend on each other."""
