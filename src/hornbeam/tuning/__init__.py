"""Settings chosen from the data: `planning.make_plan` tries kinds of trees on held-out rows, and
`building.build` trains the best of them on all rows, as one forest."""
