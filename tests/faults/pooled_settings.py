from tests.settings import *  # noqa: F403
from tests.settings import DATABASES

if "postgresql" in DATABASES["default"]["ENGINE"]:
    DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 3}}
