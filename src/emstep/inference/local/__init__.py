"""A model near one point: the lines along which it may move, and differences along them."""
