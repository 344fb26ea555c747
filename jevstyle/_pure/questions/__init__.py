"""The three types of question, and the ways in which people write them."""
