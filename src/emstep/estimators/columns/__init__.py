"""What the estimators over families of columns share."""
