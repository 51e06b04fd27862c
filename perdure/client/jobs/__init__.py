"""Jobs for a person with no terminal: how each is doing, and drafts of their contracts."""
