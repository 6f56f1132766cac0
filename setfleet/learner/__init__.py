"""From training batches to weights."""
