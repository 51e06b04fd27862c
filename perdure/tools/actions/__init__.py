"""Tools that a contract declares as HTTP requests or programs."""
