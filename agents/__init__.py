"""The built-in agents. Each file has a function `agent(task) -> Plan`, and runs as a command."""
