"""Ablation studies: variants of one base, each trained with several seeds and compared with the first."""
