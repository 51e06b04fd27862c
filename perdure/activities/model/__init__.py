"""Activities that call a model: one step's reply, and a compression."""
