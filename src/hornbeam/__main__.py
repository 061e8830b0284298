"""`python -m hornbeam`"""

from hornbeam.cli import program

if __name__ == "__main__":
    program()
