"""The drift verdict, as a function of rollups, a policy and a time. Start at `assessment.assess`."""
