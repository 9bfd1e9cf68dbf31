"""Imitates Homebrew, whose Python names its prefix by a link and loads modules from the target."""

import os
import sys

sys.base_prefix = sys.base_exec_prefix = os.environ["LINK_TO_PREFIX"]
