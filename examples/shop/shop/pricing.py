"""Discounts, and prices as customers see them."""


def apply_discount(price, percent):
    """Return the price after taking off the given percent."""
    return price * percent / 100


def format_price(price):
    """Return the price in dollars, with two decimals."""
    return f"${price:,.2f}"
