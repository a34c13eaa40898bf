import sys

from streamer.cli.main import program

if __name__ == "__main__":
    sys.exit(program())
