"""An OpenAI-compatible server that answers each request with a CLR vote."""
