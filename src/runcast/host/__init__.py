"""Runs that belong to the server: their log, their subscribers and their threads."""
