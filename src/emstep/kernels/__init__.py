"""Compiled leaves. They take plain arrays and release the interpreter lock."""
