"""Moved to `report`."""

from jevstyle._files.report import LoadReport as LoadReport
