"""The trainer's kernels. Gradients go to the row of `shards` that the cursor names."""
