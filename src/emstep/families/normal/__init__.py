"""The arithmetic of multivariate normal densities, for the families that are built on them."""
