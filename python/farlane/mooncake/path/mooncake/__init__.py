"""Farlane under Mooncake's name."""

import importlib.util
import pkgutil
import sys
from pathlib import Path

# In a checkout the package is not installed, and a child process may have been given only this folder.
if importlib.util.find_spec("farlane") is None:
    sys.path.append(str(Path(__file__).resolve().parents[4]))

# If Mooncake is installed too, those of its modules that have no stand-in can still be imported.
__path__ = pkgutil.extend_path(__path__, __name__)
