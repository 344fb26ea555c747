"""Where a network computes, and which form of each operation it takes there."""
