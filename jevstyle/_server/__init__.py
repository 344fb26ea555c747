"""The parts of `jevstyle.server`."""
