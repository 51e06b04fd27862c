"""Activities that carry out the tool calls of a reply."""
