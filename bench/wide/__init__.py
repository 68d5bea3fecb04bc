"""Unusual inputs at two sizes: does the cost grow faster than the work, or stall others?"""
