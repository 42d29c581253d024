"""What `Mixture` and `GaussianMixture` share."""
