"""Playing whole episodes to score a policy, and choosing those to film."""
