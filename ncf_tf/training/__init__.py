"""How a network learns: its batches, the step and the loop, and what is passed to them."""
