import sys

from hloenv_gym import agent_main
from hloenv_gym.tuning.search import search as agent

if __name__ == "__main__":
    sys.exit(agent_main(agent, budget=60))
