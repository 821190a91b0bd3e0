"""Structure with no times: networks, groups, schedules and the algorithms that build them."""
