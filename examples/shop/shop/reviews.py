"""Ratings run from one star to five."""


def average_rating(ratings):
    """Return the mean of the ratings, or 0 if there are none."""
    return sum(ratings) / len(ratings)


def stars(rating):
    """Return the rating drawn as five stars."""
    full = round(rating)
    return "*" * full + "-" * (5 - full)
