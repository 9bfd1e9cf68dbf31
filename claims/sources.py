"""The write-ups that the bundled claims check."""

from circuitclaims import Source, Study

PILOT = "The thresholds and margins are ours. We chose them with a pilot run in view."
SPLIT = {"both": "attention on the two together", "each": "attention on the lesser of the two"}
CIRCUIT_TERMS = {
    "QK circuit": "The score that a head gives each key token, for each query token.",
    "OV circuit": "What attending to a token adds to each logit.",
    "Copying score": "Σλ / Σ|λ| over the OV circuit's eigenvalues λ. It is 1 when all are "
    "positive, and −1 when all are negative.",
}
MAX_TERMS = CIRCUIT_TERMS | {
    "Rank correlation": "Spearman's: 1 when the order is the same, and −1 when it is reversed.",
    "PC1, PC2": "The first two principal components of the token embeddings.",
}
IOI_TERMS = {
    "IOI": "Indirect object identification. A sequence is <BOS>, two names, one of them again, and "
    "<MID>, where the model must give the other name.",
    "IO, S1, S2": "The name that occurs once, and the two occurrences of the other, the subject S.",
    "BAAB, BABA": "The two templates: the second name is repeated, or the first.",
    "Subject head, name head": "The head that attends more to S2, and the other one.",
}

BLOG = Source(
    "How a one-head attention-only transformer computes the maximum",
    citation="A blog post of unknown author, with five seeds. We have only its text.",
    about="A tiny transformer names the largest of 2 tokens (model max2), of 3 (max3), and so on.",
    caveat="We assume the initialisation.",
    thresholds=PILOT,
    terms=MAX_TERMS,
)
ADHIKARI = Source(
    "Emergence of Minimal Circuits for Indirect Object Identification in Attention-Only "
    "Transformers",
    citation="Adhikari, arXiv 2510.25013v1. One training run.",
    about="A tiny transformer completes “Mary John John → Mary”, which is called indirect object "
    "identification.",
    url="https://arxiv.org/abs/2510.25013",
    caveat="We had an excerpt, and assume the width and training length. “Not replicated” means "
    "under these assumptions, not false.",
    thresholds=PILOT,
    terms=IOI_TERMS
    | CIRCUIT_TERMS
    | {
        "Averaged names": "Every name is given the mean of the names' embeddings.",
        "Change, distance": "Of two attention patterns: their total variation, from 0 to 1. A "
        "condition on attention must hold in both templates.",
        "ioi-1l2h, ioi-2l1h": "One layer of two heads, and two layers of one head.",
        "-nopos, -clip": "Without positional embeddings, and with clipped gradients.",
    },
)
GROSS = Source(
    "Compact Proofs of Model Performance via Mechanistic Interpretability",
    citation="Gross et al., arXiv 2406.11779. Its values are means over the authors' 151 seeds.",
    about="It proves a bound on a max model's accuracy.",
    url="https://arxiv.org/abs/2406.11779",
    thresholds=PILOT,
    terms={
        "QK table": CIRCUIT_TERMS["QK circuit"],
        "R²": "The share of the variance that a straight line explains.",
        "Gap": "The largest token of a sequence less the second largest.",
    },
)
EXTENSIONS = Study(
    "Our extensions",
    citation="What the max post proposes or implies, and does not test. They are not its claims.",
    thresholds=PILOT,
    terms={"PC1, PC2": MAX_TERMS["PC1, PC2"]},
)
TWO_HEADS = Study(
    "Our causal tests of the two heads",
    citation="Adhikari reads the heads' roles off attention and the logit lens, and intervenes on "
    "neither. These are not the paper's claims.",
    caveat="We assume the width and training length.",
    terms=IOI_TERMS
    | {
        "Patching": "A head's output is replaced by its output on another sequence.",
        "Mean-ablating": "It is replaced by its mean over all the sequences.",
    },
)
