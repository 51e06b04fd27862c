"""The names that the provider and its sign-in share."""

NAME = "chatgpt"
"""Of the provider and of the connection."""
API = "https://api.openai.com/v1"
"""The API's address, and the resource that a token is for."""
PLAN_SCOPE = "chatgpt.tokens.use.direct"
