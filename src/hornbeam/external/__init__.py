"""Data that comes in pieces, and need not fit in memory."""
