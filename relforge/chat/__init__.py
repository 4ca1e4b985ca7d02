"""One set of actions, offered to a model as tools, to a person as slash commands, and to an assistant over MCP."""
