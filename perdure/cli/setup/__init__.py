"""The questions of `perdure setup`. Each step saves its own answer, and can be skipped."""
