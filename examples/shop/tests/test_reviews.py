import unittest

from shop.reviews import average_rating, stars


class ReviewsTest(unittest.TestCase):
    def test_average(self):
        self.assertEqual(average_rating([4, 5]), 4.5)

    def test_average_of_no_ratings(self):
        self.assertEqual(average_rating([]), 0)

    def test_stars(self):
        self.assertEqual(stars(3.8), "****-")
