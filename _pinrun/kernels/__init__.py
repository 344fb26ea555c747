"""The arithmetic that all three packages share: `ops` on a `device`, in torch or `native` C."""
