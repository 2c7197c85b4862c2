"""Each agent's own git repository, cut from the real history to what the agent may see."""
