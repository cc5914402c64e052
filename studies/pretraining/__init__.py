"""A parity test: does a model train as well under a recipe as under a baseline?"""

from .arms import Arm
from .errors import ParityError
from .report import Report
from .runner import run_parity
from .settings import Settings
from .task import Task

__all__ = ["Arm", "ParityError", "Report", "Settings", "Task", "run_parity"]
