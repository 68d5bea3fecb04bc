"""Language models: one contract, four wire dialects, one transport."""
