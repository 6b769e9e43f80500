"""Collective operations between ranks, and sums that are independent of their order."""
