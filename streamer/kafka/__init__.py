"""The Kafka clients, the transactional loop and the state topic."""
