"""Methods that cluster a summary in memory, honouring its weights."""
