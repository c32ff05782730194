"""Figures of plain numbers. They know no result, and matplotlib is imported only for them."""
