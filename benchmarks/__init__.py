"""Speed and memory at the real shapes, beside the peers. See docs/performance.md."""
