"""What latent class papers report: classification, goodness of fit and the test of k."""
