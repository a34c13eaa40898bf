"""FEP: forecasts for a process never trained on, by attending over its observed transitions."""
