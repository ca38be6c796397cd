import unittest

from words import count_distinct


class TestWords(unittest.TestCase):
    def test_repeats_count_once(self):
        self.assertEqual(count_distinct(["a", "b", "a"]), 2)

    def test_no_words(self):
        self.assertEqual(count_distinct([]), 0)
