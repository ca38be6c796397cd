"""Measures foxden's own cost beside Codex, pi and opencode, against a scripted model. See docs/performance.md."""
