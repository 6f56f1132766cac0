"""From logged steps to training batches."""
