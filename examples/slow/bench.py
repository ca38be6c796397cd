"""The fitness command: it is timed."""

from words import count_distinct

assert count_distinct([f"word{n % 6000}" for n in range(12000)]) == 6000
