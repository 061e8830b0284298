"""From a user's table to numbers, and from numbers to pages of bins."""
