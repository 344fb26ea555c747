"""What labels teach: temperatures, corrections, and thresholds with a guarantee."""
