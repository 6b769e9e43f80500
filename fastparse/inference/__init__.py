"""Best trees, log-partitions, marginals and losses, with or without labels."""
