"""The data and the arguments of a call, whole or in batches."""
