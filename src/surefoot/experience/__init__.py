"""What an agent gathers from its environment."""
