"""What the settings for goals, limits and rare rewards achieve."""
