"""The models behind one Forecaster protocol, and what refines their forecasts."""
