import unittest

from shop.stock import can_sell, sold_out


class StockTest(unittest.TestCase):
    def test_can_sell(self):
        self.assertTrue(can_sell({"tea": 2}, "tea", 2))
        self.assertFalse(can_sell({"tea": 2}, "jam", 1))

    def test_sold_out(self):
        self.assertEqual(sold_out({"tea": 0, "mug": 4, "jam": 0}), ["jam", "tea"])
