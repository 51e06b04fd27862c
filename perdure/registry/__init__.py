"""The handle through which every part is added, and the parts that come with Perdure."""
