"""A project that differs from the usual one in every way at once."""
