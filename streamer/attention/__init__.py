"""The paged key-value cache and the attention kernels."""
