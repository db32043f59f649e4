"""From histories to item-by-item weights, in NumPy and SciPy, in bounded time and memory."""
