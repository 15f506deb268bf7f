from pathlib import Path

DIRECTORY = Path(__file__).parent


def log_call(name):
    with (DIRECTORY / "calls.log").open("a") as file:
        file.write(f"{name}\n")
