"""Turn the numeric claims of interpretability write-ups into pytest tests over many seeds.

The public names are listed in `__init__.pyi`. They load on first use, because pytest imports
this package in every project of the environment.

PYTEST_DONT_REWRITE stops a warning when our own command imports the package before pytest does.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
