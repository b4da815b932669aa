"""``python -m eventsnn`` is the ``eventsnn`` command."""

from eventsnn.cli import main

if __name__ == "__main__":
    main()
