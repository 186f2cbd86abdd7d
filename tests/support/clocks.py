"""A clock for tuning that says what it is told. A child process imports it from here."""


class Given:
    """What has one of the words in its description takes those seconds, and anything else 1."""

    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, run, what):
        run()
        return next((x for words, x in self.seconds.items() if what.startswith(words)), 1.0)
