"""The v5 family: the baselines of both papers, FEI-YOLO and SWIM."""
