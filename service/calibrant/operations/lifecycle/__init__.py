"""What happens to a model once it exists: promotion, rollback, repair, policy and deletion."""
