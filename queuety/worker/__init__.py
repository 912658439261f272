"""A pool: one supervisor, the keeper that does its database work, and the worker processes."""
