"""Read-only answers for operators, as frozen dataclasses. No query here grows with history or backlog."""
