"""Durable workflows. A definition is data; `advance.advance` is the one function that moves a run."""
