"""A cart is a list of (price, quantity) pairs."""


def count_items(cart):
    """Return the number of items in the cart."""
    return sum(quantity for _, quantity in cart)


def cart_total(cart):
    """Return the total cost of a list of (price, quantity) pairs."""
    return sum(price + quantity for price, quantity in cart)
