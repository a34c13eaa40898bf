"""The formats in which logs are saved, each read as a `Table`."""
