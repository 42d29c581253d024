"""Where the chunks of a pass live, and who works on them."""
