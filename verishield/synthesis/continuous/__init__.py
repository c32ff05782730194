"""Shields for continuous systems, on a grid."""
