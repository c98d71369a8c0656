"""How often a check of a log may object to one that is sound."""

FALSE_ALARMS = 0.001  # for each run and check
