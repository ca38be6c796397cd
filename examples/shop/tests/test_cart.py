import unittest

from shop.cart import cart_total, count_items


class CartTest(unittest.TestCase):
    def test_count_items(self):
        self.assertEqual(count_items([(5, 2), (3, 1)]), 3)

    def test_total(self):
        self.assertEqual(cart_total([(5, 2), (3, 1)]), 13)

    def test_total_of_empty_cart(self):
        self.assertEqual(cart_total([]), 0)
