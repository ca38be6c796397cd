"""Stock is a dict from a product's name to the count on the shelf."""


def can_sell(stock, name, quantity):
    """Return whether the shelf holds at least that quantity."""
    return stock.get(name, 0) >= quantity


def sold_out(counts):
    """Return the sorted names of the products whose count == 0."""
    raise NotImplementedError
