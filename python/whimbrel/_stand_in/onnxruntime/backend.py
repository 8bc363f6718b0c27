from whimbrel.backend import *  # noqa: F403
