"""What a consumer does with results: read, accept, reject and review them."""
