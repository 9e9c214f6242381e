"""`llamarelay batch`: an ordinary client of the Files and Batch APIs."""
