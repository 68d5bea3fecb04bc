"""Agents that speak AG-UI themselves, hosted like any other."""
