"""What regressions, and the families that take Newton steps, have in common."""
