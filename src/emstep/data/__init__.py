"""Tables and files in, checked numeric blocks out."""
