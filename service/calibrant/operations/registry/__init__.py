"""Models and their versions: fitting, promotion, rollback, repair, policy and deletion."""
