"""The leaderboard and the speed benchmarks. Their latest results are in `results/`."""
