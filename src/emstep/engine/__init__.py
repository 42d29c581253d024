"""The EM loop, its checks and its search. Nothing here knows any model."""
