"""A seeded run of kills, freezes and restarts, judged by what the handlers recorded: python -m tests.chaos"""
