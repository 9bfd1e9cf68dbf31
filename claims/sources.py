"""The write-ups that the bundled claims check."""

from circuitclaims import Source

BLOG = Source(
    "How a one-head attention-only transformer computes the maximum",
    citation="A blog post. Five seeds; no weights published.",
    caveat="The post gives no initialisation, and the size-axis claims depend on it.",
)
ADHIKARI = Source(
    "Emergence of Minimal Circuits for Indirect Object Identification in Attention-Only "
    "Transformers",
    citation="Adhikari, arXiv 2510.25013. One training run.",
    url="https://arxiv.org/abs/2510.25013",
    caveat="We had an excerpt, and assume the width and training length. “Not replicated” means "
    "under these assumptions, not false.",
)
GROSS = Source(
    "Compact Proofs of Model Performance via Mechanistic Interpretability",
    citation="Gross et al., 2024. Figures are means over the 151 seeds in the authors' data.",
)
EXTENSIONS = Source(
    "Our extensions",
    citation="What the max post proposes or implies, and does not test. They are not its claims.",
    extension=True,
)
TWO_HEADS = Source(
    "Our causal tests of the two heads",
    citation="Adhikari reads the heads' roles off attention and the logit lens, and intervenes on "
    "neither. These are not the paper's claims.",
    caveat="We assume the width and training length.",
    extension=True,
)
