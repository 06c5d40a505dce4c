"""Decides whether a job is unchanged since its last success, and records what it depended on."""
