"""The bundled corpus of HLO modules, and its fixed split by family. Importing it does not load JAX."""

from pathlib import Path

__all__ = ["SPLITS", "paths"]

SPLITS: dict[str, tuple[str, ...]] = {
    "train": (
        "attention",
        "convolution",
        "geometry",
        "images",
        "losses",
        "normalisation",
        "optimisers",
        "signal",
        "statistics",
    ),
    "test": ("graphs", "recurrent", "simulation"),
}


def paths(split: str = "all") -> list[Path]:
    """Return the sorted HLO files of a split: "train", "test" or "all"."""
    choices = {**SPLITS, "all": SPLITS["train"] + SPLITS["test"]}
    if split not in choices:
        raise ValueError(f"unknown split {split!r}: choose one of {', '.join(choices)}")
    root = Path(__file__).parent
    return sorted(path for family in choices[split] for path in (root / family).glob("*.hlo"))
