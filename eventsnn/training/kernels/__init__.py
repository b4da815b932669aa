"""The trainer's kernels. Gradients go to `shards`, from the place that `shard` holds."""
