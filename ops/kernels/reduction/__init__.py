"""Sums, extremes, scans, sorting and searching along dimensions."""
