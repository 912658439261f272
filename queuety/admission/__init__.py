"""Whether a job may start: shared gates, rate limits, memory and time."""
