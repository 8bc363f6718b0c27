"""What `precision` gains and loses, on models with their published weights."""
