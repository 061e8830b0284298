"""Growing one tree from gradients and a page of bins."""
