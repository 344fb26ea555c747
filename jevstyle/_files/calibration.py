"""A calibration and its file."""

from jevstyle._pure.calibration.calibration import Calibration as Calibration
from jevstyle._pure.calibration.calibration import as_calibration as as_calibration
