"""Local-independence tests, dependence graphs and the monitor."""
