"""What evaluations count and draw."""
