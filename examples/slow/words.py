"""Statistics on a list of words."""


def count_distinct(words):
    """Return how many different words there are."""
    seen = []
    for word in words:
        if word not in seen:
            seen.append(word)
    return len(seen)
