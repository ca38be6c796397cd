import unittest

from shop.pricing import apply_discount, format_price


class PricingTest(unittest.TestCase):
    def test_discount(self):
        self.assertEqual(apply_discount(200, 25), 150)

    def test_no_discount(self):
        self.assertEqual(apply_discount(80, 0), 80)

    def test_format_price(self):
        self.assertEqual(format_price(1234.5), "$1,234.50")
