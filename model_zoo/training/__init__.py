"""The stacked trainer. Its syntax tree is part of every key, so a change here retrains."""

import os

# Otherwise MKL rounds a matrix product by its alignment in memory, and so a seed's weights would
# depend on its place in the stack. MKL reads this once, at its first product in the process.
os.environ.setdefault("MKL_CBWR", "AUTO")
